#include "engine/cache/layer_attention.h"

#include <algorithm>
#include <climits>
#include <utility>

namespace kvscope {
namespace {

using Use = Workspace::Use;
using List = Workspace::List;

// The tokens that each row reads from one pair of sources.
struct Stretch {
    std::array<bool, sideCount> raw{};
    std::vector<int32_t> first;
    std::vector<int32_t> last;
    int mostVisible = 0;
    double pairs = 0;  // of a row and a token

    void add(int begin, int end) {
        first.push_back(begin);
        last.push_back(end - 1);
        mostVisible = std::max(mostVisible, end - begin);
        pairs += std::max(0, end - begin);
    }

    int meanVisible(size_t rows) const {
        size_t sum = 0;
        for (size_t row = rows - 1; row < last.size(); row += rows) sum += std::max(0, last[row] + 1 - first[row]);
        return static_cast<int>(sum * rows / last.size());
    }

    Range tokensOf(size_t sequence, size_t rows) const {
        return {first[sequence * rows], last[(sequence + 1) * rows - 1] + 1};
    }
};

std::vector<Stretch> stretchesOf(const CacheLayer& layer, std::span<const Sight> sights) {
    const int sinks = layer.format.sinks;
    std::vector<Stretch> stretches;
    const auto collect = [&](bool rawKeys, bool rawValues, bool ofSinks) {
        Stretch stretch;
        stretch.raw = {rawKeys, rawValues};
        for (const Sight& sight : sights) {
            const int window = layer.shape.window;
            int begin = std::max(window > 0 ? sight.position + 1 - window : 0, ofSinks ? 0 : sinks);
            int end = std::min(sight.lastVisible + 1, ofSinks ? sinks : INT_MAX);
            for (const Side side : {Keys, Values}) {
                if (!stretch.raw[side]) end = std::min(end, sight.firstRaw[side]);
                if (stretch.raw[side] && !ofSinks) begin = std::max(begin, sight.firstRaw[side]);
            }
            stretch.add(begin, end);
        }
        if (stretch.mostVisible > 0) stretches.push_back(std::move(stretch));
    };
    collect(false, false, false);
    if (layer.rawIndex < 0) return stretches;
    collect(true, true, false);
    collect(true, true, true);
    collect(false, true, false);
    collect(true, false, false);
    return stretches;
}

class LayerAttention {
public:
    LayerAttention(const LayerStore& store, const Reading& reading)
        : m_store(store),
          m_backend(store.backend()),
          m_workspace(store.workspace()),
          m_layer(store.layer()),
          m_reader(reading.reader != nullptr ? *reading.reader : store),
          m_reading(reading),
          m_rowsPerSequence(reading.sights.size() / reading.sequences.size()) {}

    KernelCost run() {
        const Rows& output = m_reading.output;
        const Rows queries = prepareQueries();
        std::vector<Stretch> stretches = stretchesOf(m_layer, m_reading.sights);
        const bool turnsBack = m_store.turns(Values);
        const auto partIn = [&](Use rows, Use weights) {
            const size_t bytes = sizeof(float) * output.count * m_layer.shape.queryHeads;
            return AttentionPart{m_workspace.rows(rows, Scalar::F32, output.count, output.width),
                                 reinterpret_cast<float*>(m_workspace.bytes(weights, bytes))};
        };
        const bool hasSinks = m_reader.sinkLogits() != nullptr;
        const size_t parts = stretches.size() + (m_reading.drafted.count() > 0 ? 1 : 0);
        const auto attendTo = [&](size_t index, const AttentionPart& part) {
            index < stretches.size() ? attend(stretches[index], queries, part) : attendToDrafts(queries, part);
        };
        const AttentionPart sum =
            parts > 1 || turnsBack || hasSinks ? partIn(Use::Sum, Use::SumWeights) : AttentionPart{output};
        attendTo(0, sum);
        for (size_t index = 1; index < parts; ++index) {
            const AttentionPart part = partIn(Use::Part, Use::PartWeights);
            attendTo(index, part);
            const bool finishes = index + 1 == parts && !turnsBack && !hasSinks;
            m_backend.blend(sum, part, m_layer.shape.queryHeads, finishes ? output : sum.output);
        }
        if (hasSinks) {
            m_backend.addSinks({.attended = sum.output,
                                .logWeights = sum.logWeights,
                                .logits = m_reader.sinkLogits(),
                                .queryHeads = m_layer.shape.queryHeads,
                                .kvHeads = m_layer.shape.kvHeads,
                                .centre = m_store.scales().centre(),
                                .queries = m_reading.queries,
                                .scale = m_reader.layer().shape.scoreScale(),
                                .out = turnsBack ? sum.output : output});
        }
        if (turnsBack) turnBack(sum.output, output);
        return m_cost;
    }

private:
    // A latent's centre is that of its one head, and goes back on each query head's output.
    void turnBack(Rows sum, Rows output) {
        if (!m_layer.format.sides[Values].centred) return m_store.turn(Values, LayerStore::Turn::Back, sum, output);
        const int headDim = m_layer.shape.headDim;
        const Rows heads{sum.data, sum.type, sum.count * m_layer.shape.queryHeads, headDim, headDim};
        m_store.turn(Values, LayerStore::Turn::Back, heads, heads);
        m_backend.turn({.in = sum, .out = output, .headDim = headDim, .rotation = {}});
    }

    Rows prepareQueries() {
        const Rows& given = m_reading.queries;
        const auto& format = m_layer.format.queries;
        const int kept = !format ? given.count : m_layer.format.promptQueriesQuantized ? 0 : m_reading.promptRows;
        if (kept == given.count && m_layer.format.sides[Keys].hadamard.size == 1) return given;
        const Rows queries = m_workspace.rows(Use::Queries, given.type, given.count, given.width);
        // Without a rotation, turning only copies.
        const bool rotates = m_layer.format.sides[Keys].hadamard.size > 1;
        const int turned = rotates ? given.count : kept;
        if (turned > 0)
            m_store.turn(Keys, LayerStore::Turn::Alongside, given.slice(0, turned), queries.slice(0, turned));
        if (const int count = given.count - kept; format && count > 0) {
            quantize((rotates ? queries : given).slice(kept, count), format->quantizer, queries.slice(kept, count));
        }
        return queries;
    }

    // Through the K side of scratch pages.
    void quantize(Rows queries, const Quantizer& quantizer, Rows out) {
        const LayerDescription& shape = m_layer.shape;
        const PageLayout layout = makePageLayout(quantizer, quantizer, shape.queryHeads, shape.headDim, rawPageTokens);
        const CacheView pages{
            m_workspace.bytes(Use::Pages, layout.pageBytes() * divideUp(queries.count, rawPageTokens)), layout,
            m_store.scales().ofQueries()};
        const int32_t* slots = m_workspace.consecutiveSlots(queries.count);
        m_backend.store(pages, oneSide(Keys, queries, slots));
        m_backend.gather(pages, oneSide(Keys, out, slots));
    }

    bool needsExpanding(const Stretch& stretch) const {
        const LayerFormat& format = m_layer.format;
        if (stretch.raw[Keys] != stretch.raw[Values]) return true;
        return !stretch.raw[Keys] && (format.expands || format.sides[Keys].grouping != Grouping::Channels ||
                                      format.sides[Values].grouping != Grouping::Channels);
    }

    void attend(Stretch& stretch, Rows queries, const AttentionPart& part) {
        for (size_t sequence = 0; sequence < m_reading.sequences.size(); ++sequence) {
            for (const Side side : {Keys, Values}) {
                const double bytes = stretch.tokensOf(sequence, m_rowsPerSequence).size() *
                                     m_store.bytesPerToken(side, stretch.raw[side]);
                m_cost.bytes += bytes;
                m_cost.rawBytes += stretch.raw[side] ? bytes : 0;
            }
        }
        m_cost.operations += 4 * stretch.pairs * queries.width;

        AttentionCall call{.cache = m_store.view(stretch.raw[Keys]),
                           .queries = queries,
                           .output = part.output,
                           .sequences = static_cast<int>(m_reading.sequences.size()),
                           .meanVisible = stretch.meanVisible(m_rowsPerSequence),
                           .logWeights = part.logWeights};
        needsExpanding(stretch) ? expand(stretch, call) : listPages(m_store.pool(stretch.raw[Keys]), call);
        launch(stretch, call);
    }

    // The drafts go to scratch pages as one sequence.
    void attendToDrafts(Rows queries, const AttentionPart& part) {
        AttentionCall call{.cache = {},
                           .queries = queries,
                           .output = part.output,
                           .tableStride = divideUp(queries.count, rawPageTokens),
                           .logWeights = part.logWeights};
        useScratchPages(call);
        for (const Side side : {Keys, Values}) {
            Rows rows = m_reading.drafted.sides[side];
            if (m_store.turns(side)) {
                const Rows given =
                    std::exchange(rows, m_workspace.rows(Use::Floats, Scalar::F32, rows.count, rows.width));
                m_store.turn(side, LayerStore::Turn::In, given, rows);
            }
            m_backend.store(call.cache, oneSide(side, rows, call.blockTables));
        }
        Stretch stretch;
        const int block = m_reading.block;
        for (int row = 0; row < queries.count; ++row) stretch.add(row / block * block, roundUp(row + 1, block));
        m_cost.operations += 4 * stretch.pairs * queries.width;
        launch(stretch, call);
    }

    void launch(Stretch& stretch, AttentionCall& call) {
        call.queryHeads = m_layer.shape.queryHeads;
        call.scale = m_reader.layer().shape.scoreScale();
        call.mostVisible = stretch.mostVisible;
        call.firstVisible = m_workspace.list(List::FirstVisible, std::move(stretch.first));
        call.lastVisible = m_workspace.list(List::LastVisible, std::move(stretch.last));
        m_backend.attend(call);
    }

    // Its block tables count from 0, so they serve as slots too.
    void useScratchPages(AttentionCall& call) {
        const PageLayout layout = rawLayout(m_store.modelType(), m_layer.shape.kvHeads, m_layer.shape.headDim);
        call.cache = {m_workspace.bytes(Use::Pages, layout.pageBytes() * call.tableStride * call.sequences), layout};
        call.blockTables = m_workspace.consecutiveSlots(call.sequences * call.tableStride * rawPageTokens);
    }

    void listPages(const PagedCache& pool, AttentionCall& call) {
        for (const Held& held : m_reading.sequences) {
            call.tableStride = std::max(call.tableStride, static_cast<int>(pool.blockTable(held.sequence).size()));
        }
        std::vector<int32_t> tables;
        for (const Held& held : m_reading.sequences) {
            const std::span<const int32_t> table = pool.blockTable(held.sequence);
            tables.insert(tables.end(), table.begin(), table.end());
            tables.insert(tables.end(), call.tableStride - table.size(), PagedCache::noPage);
        }
        call.blockTables = m_workspace.list(List::BlockTables, std::move(tables));
    }

    // Dequantizes the stretch into scratch pages, whose positions count from its first token.
    void expand(Stretch& stretch, AttentionCall& call) {
        for (size_t sequence = 0; sequence < m_reading.sequences.size(); ++sequence) {
            const int tokens = stretch.tokensOf(sequence, m_rowsPerSequence).size();
            call.tableStride = std::max(call.tableStride, divideUp(tokens, rawPageTokens));
        }
        useScratchPages(call);
        const Scalar narrowest = m_store.modelType() == Scalar::Bf16 ? Scalar::Bf16 : Scalar::F32;
        for (size_t sequence = 0; sequence < m_reading.sequences.size(); ++sequence) {
            const Range tokens = stretch.tokensOf(sequence, m_rowsPerSequence);
            for (size_t row = sequence * m_rowsPerSequence; row < (sequence + 1) * m_rowsPerSequence; ++row) {
                stretch.first[row] -= tokens.begin;
                stretch.last[row] = std::max(-1, stretch.last[row] - tokens.begin);
            }
            if (tokens.size() == 0) continue;
            for (const Side side : {Keys, Values}) {
                const Rows rows =
                    m_store.fetch(side, stretch.raw[side], m_reading.sequences[sequence], tokens, narrowest);
                m_backend.store(call.cache,
                                oneSide(side, rows, call.blockTables + sequence * call.tableStride * rawPageTokens));
            }
        }
    }

    const LayerStore& m_store;
    Backend& m_backend;
    Workspace& m_workspace;
    const CacheLayer& m_layer;
    const LayerStore& m_reader;
    const Reading& m_reading;
    size_t m_rowsPerSequence;
    KernelCost m_cost;
};

}  // namespace

void attendLayer(const LayerStore& store, const Reading& reading, CacheObserver& observer) {
    if (reading.sights.empty()) return;
    observer.begin(Phase::Attend);
    observer.end(Phase::Attend, LayerAttention(store, reading).run());
}

}  // namespace kvscope
