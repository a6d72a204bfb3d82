#include "engine/jobs/inspector.h"

#include <algorithm>
#include <ranges>

#include "engine/jobs/cause_probe.h"
#include "engine/jobs/corpus.h"
#include "engine/records/metrics.h"

namespace kvscope {
namespace {

constexpr int errorKinds = ErrorProbe::errorKinds;
constexpr int keptHeadsPerLane = 3;

Histogram trimmed(std::span<const uint64_t> counts) {
    while (!counts.empty() && counts.back() == 0) counts = counts.first(counts.size() - 1);
    const auto first = std::ranges::find_if(counts, [](uint64_t count) { return count > 0; });
    return {static_cast<int>(first - counts.begin()), {first, counts.end()}};
}

ValueStats statsOf(const ValueTally& tally, int headDim, int bins) {
    return {.magnitudes = trimmed(tally.histogram),
            .channelPeaks = {tally.channelPeaks, tally.channelPeaks + headDim},
            .tokenPeaks = std::vector(tally.tokenPeaks, tally.tokenPeaks + bins)};
}

SideStats statsOf(const CodeTally& tally, const ErrorSums& error, int scaleBins) {
    return {.values = tally.values,
            .saturated = tally.saturated,
            .flushed = tally.flushed,
            .nonFinite = tally.nonFinite,
            .codesUsed = std::to_array(tally.codesUsed),
            .scales = trimmed(tally.scaleHistogram),
            .scalesByPosition = std::vector(tally.scales, tally.scales + scaleBins),
            .error = error};
}

// The calls of a window up to its last scored token.
std::vector<Piece> scoredCalls(const CacheShape& shape, int ctx) {
    const Feed feed = windowFeed(0, firstScored(ctx) + scoredCount(ctx), ctx);
    return cutIntoCalls({0, feed.tokens}, 0, feed.promptEnd, feed.reusesPrompt, shape.paging.promptChunk);
}

// Where groups span tokens, a stored row mixes sinks with other tokens.
int rowsOfOnlySinks(const CacheLayer& layer, Side side) {
    const Grouping grouping = layer.format.sides[side].grouping;
    if (grouping == Grouping::Strided) return 0;
    const int unit = grouping == Grouping::Tokens ? layer.codes.sides[side].quantizer.groupSize : 1;
    return layer.format.sinks / unit * unit;
}

}  // namespace

Inspector::Inspector(Backend& backend, const ModelDescription& model, std::span<const GivenScales> scales,
                     const PassPlan& plan, KvCache& reference, Workspace& workspace)
    : m_backend(backend),
      m_model(model),
      m_reference(reference),
      m_plan(plan),
      m_ctx(m_plan.longestSequence()),
      m_probe(backend, model, scales, plan, reference, workspace) {
    for (const LayerDescription& layer : m_model.layers) {
        const size_t heads = layer.ownsCache() ? layer.kvHeads : 0;
        m_layers.push_back({.values = {backend, heads * sideCount},
                            .codes = {backend, m_plan.lanes.size() * heads * sideCount},
                            .errors = {backend, m_plan.lanes.size() * heads * errorKinds}});
        m_layers.back().reportedAttention.resize(m_plan.lanes.size() * heads);
        if (heads > 0) reset(static_cast<int>(m_layers.size()) - 1);
    }
    for (const CachePlan& lane : m_plan.lanes) {
        const std::vector<Piece> calls = scoredCalls(lane.shape, m_ctx);
        for (size_t index = 0; index < m_layers.size(); ++index) {
            const CacheLayer& layer = lane.shape.layers[index];
            const auto isRead = [&](Side side) {
                return readsQuantized(calls, layer.format, side, layer.shape.window);
            };
            m_layers[index].isRead.push_back({isRead(Keys), isRead(Values)});
        }
    }
}

double Inspector::bytesFor(const PassPlan& plan, const ModelDescription& model) {
    double bytes = ErrorProbe::bytesFor(plan) + CauseProbe::bytesFor(plan);
    const size_t sideBytes = sizeof(ValueTally) + plan.lanes.size() * sizeof(CodeTally);
    for (const LayerDescription& layer : model.layers)
        bytes += static_cast<double>(sideBytes * sideCount * layer.kvHeads);
    return bytes;
}

void Inspector::tallyStored(int lane, int layer, const CacheView& cache, const TokenRows& originals,
                            int firstPosition) {
    // Two sides come together only if both are grouped by channels.
    const int sinks =
        rowsOfOnlySinks(m_plan.lanes[lane].shape.layers[layer], originals.sides[Keys].count > 0 ? Keys : Values);
    const int skipped = std::clamp(sinks - firstPosition, 0, originals.count());
    TokenRows read{{}, originals.slots + skipped};
    for (const Side side : {Keys, Values}) {
        const Rows& rows = originals.sides[side];
        if (m_layers[layer].isRead[lane][side] && rows.count > skipped)
            read.sides[side] = rows.slice(skipped, rows.count - skipped);
    }
    if (read.count() == 0) return;
    m_backend.tallyCodes(cache, read, {firstPosition + skipped, positionsPerBinFor(m_ctx)},
                         m_layers[layer].codes.data() + static_cast<ptrdiff_t>(lane) * cache.layout.heads * sideCount);
}

void Inspector::observe(int layer, Sequence sequence, const LayerStep& reference) {
    LayerTallies& tallies = m_layers[layer];
    const int length = m_reference.length(sequence);
    const int firstPosition = length - reference.queries.count;
    m_backend.tallyValues({{reference.sides[Keys], reference.sides[Values]}}, m_model.layers[layer].kvHeads,
                          {firstPosition, positionsPerBinFor(m_ctx)}, tallies.values.data());
    m_probe.seeQueries(layer, reference.queries, firstPosition);
    if (length == m_ctx) m_probe.measure(layer, sequence, tallies.errors.data());
    tallies.hasNews = true;
}

void Inspector::report(int layer, const Job& job, int endWindow) {
    LayerTallies& tallies = m_layers[layer];
    if (!tallies.hasNews) return;
    const size_t heads = m_model.layers[layer].kvHeads;
    const int bins = divideUp(m_ctx, positionsPerBinFor(m_ctx));
    const auto values = tallies.values.download(0, heads * sideCount);
    const auto codes = tallies.codes.download(0, m_plan.lanes.size() * heads * sideCount);
    const auto errors = tallies.errors.download(0, m_plan.lanes.size() * heads * errorKinds);
    reset(layer);

    LayerValues layerValues{layer, decltype(LayerValues::heads)(heads), endWindow};
    for (size_t index = 0; index < values.size(); ++index) {
        layerValues.heads[index / sideCount][index % sideCount] =
            statsOf(values[index], m_model.layers[layer].headDim, bins);
    }
    job.send(layerValues);

    for (int lane = 0; lane < m_plan.laneCount(); ++lane) {
        LayerStats stats{lane, layer, std::vector<HeadStats>(heads), endWindow};
        for (size_t head = 0; head < heads; ++head) {
            const auto error = [&](int kind) { return errors[(lane * errorKinds + kind) * heads + head]; };
            for (const Side side : {Keys, Values}) {
                const bool scaled = m_plan.lanes[lane].shape.layers[layer].hasScales(side);
                stats.heads[head].sides[side] =
                    statsOf(codes[(lane * heads + head) * sideCount + side], error(side), scaled ? bins : 0);
            }
            stats.heads[head].attentionError = error(ErrorProbe::attentionErrors);
            merge(tallies.reportedAttention[lane * heads + head], stats.heads[head].attentionError);
        }
        job.send(stats);
    }
}

void Inspector::sendClues(Sequence sequence, const Job& job, const std::function<void()>& beat) {
    CauseProbe causes(m_backend, m_plan, m_probe);
    for (int layer = 0; layer < std::ssize(m_layers); ++layer) {
        if (!m_model.layers[layer].ownsCache()) continue;
        for (LayerClues& clues : causes.measure(layer, sequence)) job.send(std::move(clues));
        if (beat) beat();
    }
}

void Inspector::sendWorstHeads(Sequence sequence, const Job& job) {
    for (int lane = 1; lane < m_plan.laneCount(); ++lane) {
        std::vector<std::tuple<double, int, int>> worst;  // error, layer and head
        for (int layer = 0; layer < std::ssize(m_layers); ++layer) {
            if (!m_model.layers[layer].ownsCache()) continue;
            const int heads = m_model.layers[layer].kvHeads;
            const auto errorOf = [&](int head) {
                const double error = relativeError(m_layers[layer].reportedAttention[lane * heads + head]);
                return std::isnan(error) ? 0 : error;
            };
            const int head = std::ranges::max(std::views::iota(0, heads), {}, errorOf);
            if (errorOf(head) > 0) worst.emplace_back(errorOf(head), layer, head);
        }
        std::ranges::stable_sort(worst, std::greater(), [](const auto& each) { return std::get<0>(each); });
        for (const auto& [error, layer, head] : worst | std::views::take(keptHeadsPerLane)) {
            if (!m_sentHeads.insert({lane, layer, head}).second) continue;
            for (HeadTensor& tensor : m_probe.tensorsOf(sequence, lane, layer, head, std::nullopt)) {
                tensor.worst = true;
                job.send(std::move(tensor));
            }
        }
    }
}

void Inspector::reset(int layer) {
    LayerTallies& tallies = m_layers[layer];
    const size_t heads = m_model.layers[layer].kvHeads;
    tallies.values.upload(std::vector<ValueTally>(heads * sideCount));
    tallies.codes.upload(std::vector<CodeTally>(m_plan.lanes.size() * heads * sideCount));
    tallies.errors.upload(std::vector<ErrorSums>(m_plan.lanes.size() * heads * errorKinds));
    tallies.hasNews = false;
}

}  // namespace kvscope
