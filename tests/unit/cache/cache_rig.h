#pragma once

#include "engine/cache/kv_cache.h"
#include "tests/unit/backend_suite/test_rows.h"

namespace kvscope::testing {

// They differ in heads, and the second has a sliding window.
constexpr std::array<LayerDescription, 3> unevenLayers{{{4, 2, 64}, {2, 1, 64, 24}, {2, 2, 64}}};

struct LayerTokens {
    Table queries;
    std::array<Table, sideCount> sides;
};

using Tokens = std::vector<LayerTokens>;  // by layer

// Keys are off centre.
inline Tokens randomTokens(const CacheShape& shape, int count, double spread, std::mt19937& engine) {
    Tokens tokens;
    for (const CacheLayer& layer : shape.layers) {
        const auto draw = [&](int heads, double size) {
            return Table::random(count, heads * layer.shape.headDim, shape.modelType, engine, size);
        };
        tokens.push_back({draw(layer.shape.queryHeads, 0.7),
                          {draw(layer.shape.kvHeads, spread), draw(layer.shape.kvHeads, spread)}});
        Table& keys = tokens.back().sides[Keys];
        for (size_t at = 0; at < keys.values.size(); at += 8) keys.values[at] += 2;
        keys.roundTo(shape.modelType);
    }
    return tokens;
}

inline Tokens sliceOf(const Tokens& tokens, int first, int count) {
    Tokens part;
    for (const auto& [queries, sides] : tokens) {
        part.push_back({queries.slice(first, count), {sides[0].slice(first, count), sides[1].slice(first, count)}});
    }
    return part;
}

inline void appendRows(Table& table, const Table& more) {
    table.rows += more.rows;
    table.columns = more.columns;
    table.values.insert(table.values.end(), more.values.begin(), more.values.end());
}

// A checkpoint's scales, other for each layer, tensor and head.
inline std::vector<GivenScales> scalesFor(const CacheShape& shape) {
    std::vector<GivenScales> scales;
    float next = 0.02F;
    for (const CacheLayer& layer : shape.layers) {
        GivenScales& own = scales.emplace_back();
        for (std::vector<float>* each : {&own.sides[Keys], &own.sides[Values], &own.queries}) {
            for (int head = 0; head < layer.shape.kvHeads; ++head) each->push_back(next *= 1.1F);
        }
    }
    return scales;
}

// A cache that takes and gives tables on the host.
class CacheRig : public CacheObserver {
public:
    CacheRig(Backend& owner, const CachePlan& plan)
        : backend(owner), scales(scalesFor(plan.shape)), workspace(owner), cache(owner, plan, workspace, scales) {}

    const CacheShape& shape() const { return cache.plan().shape; }

    // Gives the attention output, by layer. `tokens` has those of all feeds.
    std::vector<Table> step(std::span<const Feed> feeds, const Tokens& tokens) {
        cache.beginStep(feeds);
        std::vector<Table> outputs;
        for (const LayerTokens& layer : tokens) {
            const Scalar type = shape().modelType;
            const TestRows queries(backend, type, layer.queries);
            const TestRows keys(backend, type, layer.sides[Keys]);
            const TestRows values(backend, type, layer.sides[Values]);
            const TestRows output(backend, type, layer.queries.rows, layer.queries.columns);
            cache.runLayer(static_cast<int>(outputs.size()),
                           {{keys.view(), values.view()}, queries.view(), output.view(), {}}, *this);
            outputs.push_back(output.download());
        }
        cache.endStep();
        return outputs;
    }

    // The same for one feed, cut into steps of at most `nextStep()` tokens.
    std::vector<Table> stepByStep(Feed feed, const Tokens& tokens, const std::function<int()>& nextStep) {
        std::vector outputs(tokens.size(), Table(0, 0));
        const int count = feed.tokens;
        const int length = cache.length(feed.sequence);
        int least = leastFirstStep(shape(), std::max(0, feed.promptEnd - length), length > 0);
        for (int done = 0; done < count; done += feed.tokens) {
            feed.tokens = std::min(count - done, std::max(std::exchange(least, 1), nextStep()));
            const std::vector<Table> part = step({&feed, 1}, sliceOf(tokens, done, feed.tokens));
            for (size_t layer = 0; layer < part.size(); ++layer) appendRows(outputs[layer], part[layer]);
        }
        return outputs;
    }

    // A step with no attention, for tests that only count pages.
    void storeZeros(std::span<const Feed> feeds) {
        int count = 0;
        for (const Feed& feed : feeds) count += feed.tokens;
        cache.beginStep(feeds);
        for (int layer = 0; layer < std::ssize(shape().layers); ++layer) {
            const int width = shape().layers[layer].shape.kvHeads * shape().layers[layer].shape.headDim;
            const DeviceRows zeros(backend, shape().modelType, count, width);
            cache.runLayer(layer, {{zeros.view(count, width), zeros.view(count, width)}, {}, {}, {}}, *this);
        }
        cache.endStep();
    }

    Table contents(int layer, Sequence sequence, Side side) {
        const LayerDescription& own = shape().layers[layer].shape;
        Table table(cache.length(sequence), own.kvHeads * own.headDim);
        const DeviceArray<float> room(backend, table.values.size());
        cache.readBack(
            layer, sequence, side, 0,
            {reinterpret_cast<std::byte*>(room.data()), Scalar::F32, table.rows, table.columns, table.columns});
        std::ranges::copy(room.download(0, table.values.size()), table.values.begin());
        return table;
    }

    Backend& backend;
    std::vector<GivenScales> scales;
    Workspace workspace;
    KvCache cache;
};

}  // namespace kvscope::testing
