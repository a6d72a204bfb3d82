#pragma once

#include "engine/cache/kv_cache.h"
#include "kernels/device_array.h"

// The seeded data that kernels are timed on: all of variance 1, and normal.
namespace kvscope {

// V has a mean in these channels of a head, where it shows a bias in the weights. The others show a skipped token.
constexpr bool hasMean(int channel) {
    return channel % headDimMultiple < 2;
}

std::vector<float> downloadRows(Backend& backend, Rows rows);
// Fills dense rows with NaN, so that no earlier result passes for that of the next call.
void spoilRows(Backend& backend, Rows rows);

// The lengths of a batch: all `ctx`, or uniform from an eighth of that to all of it.
std::vector<int> seededLengths(int batch, int ctx, bool ragged);

// K and V for whole caches. Rows overlap in memory, so a few numbers a token give each channel values that never repeat
// within a sequence.
class SeededTokens {
public:
    SeededTokens(Backend& backend, Scalar type, int longestSequence, int widestRow);

    static double bytesFor(int longestSequence);

    // Stores these tokens of a prompt in all layers, at most `queries.count` in a step. Nothing attends, but a format
    // may take a scale from the queries.
    void fill(KvCache& cache, Sequence sequence, Range tokens, Rows queries) const;

private:
    Rows rowsOf(Side side, int layer, Sequence sequence, Range tokens, int width) const;

    std::vector<DeviceRows> m_numbers;  // by side
};

// Rows of Q, K and V side by side, as a model's projection leaves them, and room for results. The timed layer and the
// warming layer share Q and attention's output, and nothing else.
class BenchActivations {
public:
    BenchActivations(Backend& backend, const LayerDescription& layer, Scalar type, int count);

    static double bytesFor(const LayerDescription& layer, int count);

    int count() const { return m_count; }
    Rows queries(int count) const { return m_rows.slice(0, count).columns(0, m_queryWidth); }
    Rows output(int count) const { return m_output.view(count, m_queryWidth); }
    // It asks for no output.
    LayerStep tokens(int layer, int count) const;
    // Dense.
    Rows gathered(int layer, Side side, int count) const;

private:
    int m_count;
    int m_queryWidth;
    int m_kvWidth;
    DeviceRows m_room;
    DeviceRows m_output;
    DeviceRows m_gathered;
    Rows m_rows;
};

}  // namespace kvscope
