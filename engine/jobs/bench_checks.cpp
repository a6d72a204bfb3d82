#include "engine/jobs/bench_checks.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "engine/jobs/bench_data.h"

namespace kvscope {
namespace {

constexpr int sampledTokens = 16;
constexpr int slabTokens = 8192;

class Difference {
public:
    void add(double actual, double expected) {
        m_signal += expected * expected;
        m_noise += (actual - expected) * (actual - expected);
    }

    double relative() const { return m_noise == 0 ? 0 : std::sqrt(m_noise / m_signal); }

private:
    double m_signal = 0;
    double m_noise = 0;
};

template <typename T>
T downloadOne(Backend& backend, const T* from) {
    T value{};
    backend.download(&value, from, sizeof value);
    return value;
}

// In place, for one head. The quantizer's group size is not 0.
void roundTrip(const Quantizer& quantizer, float headScale, std::span<float> values) {
    withElement(quantizer.element, [&](auto element) {
        std::array<uint32_t, latentHeadDim> codes{};
        for (size_t first = 0; first < values.size(); first += quantizer.groupSize) {
            const StoredScale scale = quantizeGroup<element.value>(quantizer, &values[first], headScale, codes.data());
            decodeRun<element.value>(quantizer, codes.data(), quantizer.groupSize,
                                     decodingOf(quantizer, scale, headScale), &values[first]);
        }
    });
}

// One side of the token in this slot, decoded on the host. `host` is the cache with its head scales there.
std::vector<float> heldValues(Backend& backend, CacheView host, Side which, int slot) {
    const PageLayout& layout = host.layout;
    const SideLayout& side = layout.sides[which];
    std::vector<std::byte> tiles(static_cast<size_t>(layout.heads) * layout.tileBytes);
    backend.download(tiles.data(), host.row(slot, 0).tile, tiles.size());
    host.pages = tiles.data();
    std::vector<float> values;
    withElement(side.quantizer.element, [&](auto element) {
        for (int head = 0; head < layout.heads; ++head) {
            const StoredRow row = host.row(slot % layout.tileTokens(), head);
            for (int channel = 0; channel < layout.headDim; ++channel) {
                const Decoding decoding =
                    row.decoding(side, channel / side.quantizer.groupSize, host.headScale(which, head));
                values.push_back(
                    decode<element.value>(side.quantizer, row.code<element.value>(side, channel), decoding));
            }
        }
    });
    return values;
}

// Evenly spread, with the first and the last among them.
std::vector<int> sampledTokensOf(int tokens) {
    std::vector<int> sample(std::min(tokens, sampledTokens));
    const auto gaps = std::max<int64_t>(1, std::ssize(sample) - 1);
    for (int index = 0; index < std::ssize(sample); ++index)
        sample[index] = static_cast<int>(int64_t{index} * (tokens - 1) / gaps);
    return sample;
}

// Calls compare(host cache, side, row, held values) for those tokens.
template <typename Compare>
double worstOfSample(Backend& backend, CacheView cache, const TokenRows& tokens, const Compare& compare) {
    std::vector<float> headScales(size_t{sideCount} * cache.layout.heads, 1);
    if (cache.headScales != nullptr)
        backend.download(headScales.data(), cache.headScales, headScales.size() * sizeof(float));
    cache.headScales = headScales.data();
    double worst = 0;
    for (const Side side : {Keys, Values}) {
        const Rows& rows = tokens.sides[side];
        for (const int token : sampledTokensOf(rows.count)) {
            const int slot = downloadOne(backend, tokens.slots + token);
            worst = worseError(worst, compare(cache, side, downloadRows(backend, rows.slice(token, 1)),
                                              heldValues(backend, cache, side, slot)));
        }
    }
    return worst;
}

// One query head of one row.
struct Probe {
    int row = 0;
    int head = 0;
    Range visible;
    std::vector<float> query;
    std::vector<double> sums;
    double weight = 0;

    // Scores of normal data are small, so f64 needs no running maximum.
    void see(const float* key, const float* value, double scale) {
        const auto product = [](double left, double right) { return left * right; };
        const double score = std::transform_reduce(query.begin(), query.end(), key, 0.0, std::plus(), product);
        const double own = std::exp(score * scale);
        weight += own;
        for (size_t channel = 0; channel < sums.size(); ++channel) sums[channel] += own * value[channel];
    }
};

// Two rows of the first and the last sequence, with the query heads of the first and the last KV head.
class AttentionCheck {
public:
    AttentionCheck(KvCache& cache, const Attended& call)
        : m_cache(cache),
          m_call(call),
          m_store(cache.store(call.layer)),
          m_backend(m_store.backend()),
          m_shape(m_store.layer().shape),
          m_rows(call.queries.count / static_cast<int>(call.sequences.size())),
          m_slab(m_backend, Scalar::F32, slabTokens, static_cast<size_t>(m_shape.kvHeads + 1) * m_shape.headDim) {
        const LayerFormat& format = m_store.layer().format;
        if (format.queries && (m_rows == 1 || format.promptQueriesQuantized)) m_queryFormat = &*format.queries;
    }

    double errorOf(int sequenceIndex) {
        const Sequence sequence = m_call.sequences[sequenceIndex];
        const int length = m_cache.length(sequence);
        // The channels of V that have a mean would hide the errors of the others.
        std::map<std::pair<int, bool>, Difference> differences;
        for (const int kvHead : std::set{0, m_shape.kvHeads - 1}) {
            std::vector<Probe> probes = probesOf(sequenceIndex, length, kvHead);
            for (int first = probes.front().visible.begin; first < length; first += slabTokens) {
                see(sequence, kvHead, {first, std::min(first + slabTokens, length)}, probes);
            }
            for (const Probe& probe : probes) {
                const std::vector<float> output = downloadRows(m_backend, headOf(m_call.output, probe.row, probe.head));
                for (int channel = 0; channel < m_shape.headDim; ++channel) {
                    differences[{probe.row, hasMean(channel)}].add(output[channel], probe.sums[channel] / probe.weight);
                }
            }
        }
        double worst = 0;
        for (const auto& [key, difference] : differences) worst = worseError(worst, difference.relative());
        return worst;
    }

private:
    Rows headOf(Rows rows, int row, int head) const {
        return rows.slice(row, 1).columns(head * m_shape.headDim, m_shape.headDim);
    }

    std::vector<Probe> probesOf(int sequenceIndex, int length, int kvHead) const {
        const int group = m_shape.queryHeads / m_shape.kvHeads;
        const int first = length - m_rows;
        std::vector<Probe> probes;
        for (const int own : std::set{m_rows / 3, m_rows - 1}) {
            const Range visible{m_shape.window > 0 ? std::max(0, first + own + 1 - m_shape.window) : 0,
                                first + std::min(m_rows, roundUp(own + 1, m_call.block))};
            const int row = sequenceIndex * m_rows + own;
            for (int head = kvHead * group; head < (kvHead + 1) * group; ++head) {
                probes.push_back({row, head, visible, queryOf(row, head), std::vector<double>(m_shape.headDim)});
                if (const float* sinks = m_store.sinkLogits())
                    probes.back().weight = std::exp(double{downloadOne(m_backend, sinks + head)});
            }
        }
        return probes;
    }

    // Q is quantized in K's rotated channels.
    std::vector<float> queryOf(int row, int head) const {
        const Rows given = headOf(m_call.queries, row, head);
        if (m_queryFormat == nullptr) return downloadRows(m_backend, given);
        const Rows wide = m_slab.view(1, m_shape.headDim);
        const Rows turned{wide.data, given.type, 1, wide.width, wide.width};
        m_store.turn(Keys, LayerStore::Turn::Alongside, given, turned);
        std::vector<float> query = downloadRows(m_backend, turned);
        Quantizer quantizer = m_queryFormat->quantizer;
        if (quantizer.groupSize == 0) quantizer.groupSize = m_shape.headDim;
        const float* scales = m_store.scales().ofQueries();
        roundTrip(quantizer, scales == nullptr ? 1 : downloadOne(m_backend, scales + head), query);
        // readHead turns K as Q is turned, which is not rounded, but divides by a size that is not normalized away.
        const Hadamard& hadamard = m_store.layer().format.sides[Keys].hadamard;
        for (float& value : query) value *= hadamard.normalized ? 1 : static_cast<float>(hadamard.size);
        return query;
    }

    std::vector<float> readHead(Sequence sequence, Side side, int kvHead, Range tokens) {
        const int dim = m_shape.headDim;
        const Rows all = m_slab.view(tokens.size(), m_shape.kvHeads * dim);
        const Rows head{all.row(all.count), Scalar::F32, all.count, dim, dim};
        m_cache.readBack(m_call.layer, sequence, side, tokens.begin, all);
        if (side == Keys && m_queryFormat != nullptr) m_store.turn(Keys, LayerStore::Turn::Alongside, all, all);
        m_backend.turn({.in = all.columns(kvHead * dim, dim), .out = head, .headDim = dim, .rotation = {}});
        return downloadRows(m_backend, head);
    }

    void see(Sequence sequence, int kvHead, Range tokens, std::span<Probe> probes) {
        const std::vector<float> keys = readHead(sequence, Keys, kvHead, tokens);
        const std::vector<float> values = readHead(sequence, Values, kvHead, tokens);
        for (int position = tokens.begin; position < tokens.end; ++position) {
            const size_t at = static_cast<size_t>(position - tokens.begin) * m_shape.headDim;
            for (Probe& probe : probes) {
                if (position >= probe.visible.begin && position < probe.visible.end)
                    probe.see(&keys[at], &values[at], m_shape.scoreScale());
            }
        }
    }

    KvCache& m_cache;
    const Attended& m_call;
    const LayerStore& m_store;
    Backend& m_backend;
    const LayerDescription& m_shape;
    int m_rows;  // of each sequence
    DeviceRows m_slab;
    const SideFormat* m_queryFormat = nullptr;
};

}  // namespace

double worseError(double one, double other) {
    return std::isnan(other) ? other : std::max(one, other);
}

double relativeDifference(std::span<const float> actual, std::span<const float> expected) {
    Difference difference;
    for (size_t index = 0; index < actual.size(); ++index) difference.add(actual[index], expected[index]);
    return difference.relative();
}

double attentionError(KvCache& cache, const Attended& call) {
    AttentionCheck check(cache, call);
    double worst = 0;
    for (const int index : std::set{0, static_cast<int>(call.sequences.size()) - 1}) {
        worst = worseError(worst, check.errorOf(index));
    }
    return worst;
}

double gatherError(Backend& backend, const CacheView& cache, const TokenRows& gathered) {
    const auto compare = [&](const CacheView&, Side side, const std::vector<float>& row, std::vector<float> held) {
        for (float& value : held) value = roundTo(gathered.sides[side].type, value);
        return relativeDifference(row, held);
    };
    return worstOfSample(backend, cache, gathered, compare);
}

double storeError(Backend& backend, const CacheView& cache, const TokenRows& originals) {
    const auto compare = [](const CacheView& host, Side side, std::vector<float> row, const std::vector<float>& held) {
        const size_t dim = host.layout.headDim;
        for (int head = 0; head < host.layout.heads; ++head) {
            roundTrip(host.layout.sides[side].quantizer, host.headScale(side, head),
                      std::span(row).subspan(head * dim, dim));
        }
        return relativeDifference(held, row);
    };
    return worstOfSample(backend, cache, originals, compare);
}

StoreSample::StoreSample(Backend& backend, int width)
    : m_backend(backend),
      m_rows(backend, Scalar::F32, size_t{sideCount} * sampledTokens, width),
      m_slots(backend, size_t{sideCount} * sampledTokens) {}

void StoreSample::stored(const CacheView& cache, const TokenRows& originals, int /*firstPosition*/) {
    for (const Side side : {Keys, Values}) {
        const Rows& given = originals.sides[side];
        if (given.count == 0) continue;
        const int first = static_cast<int>(side) * sampledTokens;
        Rows rows{m_rows.view(0, given.width).row(first), given.type, 0, given.width, given.width};
        int32_t* slots = m_slots.data() + first;
        for (const int token : sampledTokensOf(given.count)) {
            m_backend.copy(rows.row(rows.count), given.row(token),
                           static_cast<size_t>(given.width) * bytesOf(given.type));
            m_backend.copy(slots + rows.count, originals.slots + token, sizeof(int32_t));
            ++rows.count;
        }
        m_caches[side] = cache;
        m_kept[side] = oneSide(side, rows, slots);
    }
}

}  // namespace kvscope
