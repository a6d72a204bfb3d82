#pragma once

#include "engine/cache/kv_cache.h"
#include "kernels/device_array.h"

// Samples of a kernel's output against the host's arithmetic. Each gives the worst relative error, or NaN if it met
// one.
namespace kvscope {

double worseError(double one, double other);
double relativeDifference(std::span<const float> actual, std::span<const float> expected);

// The arguments of a call of KvCache::attend.
struct Attended {
    int layer = 0;
    std::span<const Sequence> sequences;
    Rows queries;
    Rows output;
    int block = 1;
};

// Against f64 attention on the dequantized cache, with Q quantized if the format does that.
double attentionError(KvCache& cache, const Attended& call);

// Of rows that were gathered from these pages, against the portable decoding of the pages' bytes.
double gatherError(Backend& backend, const CacheView& cache, const TokenRows& gathered);

// Of the values that the pages hold, against the portable quantization of the rows that were stored.
double storeError(Backend& backend, const CacheView& cache, const TokenRows& originals);

// Copies some tokens of each side's last store, so that they can be checked later. It never waits for the device.
class StoreSample : public CacheObserver {
public:
    StoreSample(Backend& backend, int width);

    void stored(const CacheView& cache, const TokenRows& originals, int firstPosition) override;

    bool has(Side side) const { return m_kept[side].count() > 0; }
    double error(Side side) const { return storeError(m_backend, m_caches[side], m_kept[side]); }

private:
    Backend& m_backend;
    DeviceRows m_rows;
    DeviceArray<int32_t> m_slots;
    std::array<CacheView, sideCount> m_caches{};
    std::array<TokenRows, sideCount> m_kept{};
};

}  // namespace kvscope
