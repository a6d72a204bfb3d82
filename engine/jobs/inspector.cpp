#include "engine/jobs/inspector.h"

#include <algorithm>
#include <random>
#include <utility>

#include "engine/jobs/corpus.h"

namespace kvscope {
namespace {

constexpr int mostSamples = 64;
constexpr int attentionErrors = sideCount;  // they follow those of K and V
constexpr int errorKinds = sideCount + 1;

size_t probeBytes(const PassPlan& plan) {
    size_t largestPage = 0;
    for (const auto& layouts : plan.lanes) {
        for (const PageLayout& layout : layouts) largestPage = std::max(largestPage, layout.pageBytes());
    }
    return largestPage * plan.pages;
}

Histogram trimmed(std::span<const uint64_t> counts) {
    while (!counts.empty() && counts.back() == 0) counts = counts.first(counts.size() - 1);
    const auto first = std::ranges::find_if(counts, [](uint64_t count) { return count > 0; });
    return {static_cast<int>(first - counts.begin()), {first, counts.end()}};
}

ValueStats statsOf(const ValueTally& tally, int headDim, int bins) {
    return {.magnitudes = trimmed(tally.histogram),
            .channelPeaks = {tally.channelPeaks, tally.channelPeaks + headDim},
            .tokenPeaks = {tally.tokenPeaks, tally.tokenPeaks + bins}};
}

SideStats statsOf(const CodeTally& tally, const ErrorSums& error, int scaleBins) {
    return {.values = tally.values,
            .saturated = tally.saturated,
            .flushed = tally.flushed,
            .nonFinite = tally.nonFinite,
            .codesUsed = std::to_array(tally.codesUsed),
            .scales = trimmed(tally.scaleHistogram),
            .scalesByPosition = {tally.scales, tally.scales + scaleBins},
            .error = error};
}

}  // namespace

Inspector::Inspector(Backend& backend, const ModelDescription& model, const ForwardPass& pass)
    : m_backend(backend),
      m_model(model),
      m_pass(pass),
      m_plan(pass.plan()),
      m_samples(samplesFor(m_plan.tokens)),
      m_samplesOnDevice(backend, m_samples.size()),
      m_probePages(backend.allocate(probeBytes(m_plan))),
      m_originals(backend, Scalar::F32, static_cast<size_t>(sideCount) * m_plan.stepTokens, m_plan.kvWidth),
      m_roundTripped(backend, Scalar::F32, static_cast<size_t>(sideCount) * m_plan.stepTokens, m_plan.kvWidth),
      m_referenceOutput(backend, Scalar::F32, m_samples.size(), m_plan.queryWidth),
      m_probeOutput(backend, Scalar::F32, m_samples.size(), m_plan.queryWidth) {
    for (const LayerDescription& layer : model.layers) {
        const size_t heads = layer.kvHeads;
        m_layers.push_back(
            {.values = {backend, heads * sideCount},
             .codes = {backend, m_plan.lanes.size() * heads * sideCount},
             .errors = {backend, m_plan.lanes.size() * heads * errorKinds},
             .sampledQueries = {backend, m_plan.compute, m_samples.size(), static_cast<size_t>(m_plan.queryWidth)}});
        reset(static_cast<int>(m_layers.size()) - 1);
    }
}

double Inspector::bytesFor(const PassPlan& plan, const ModelDescription& model) {
    const double sampleBytes = 4.0 * mostSamples * plan.queryWidth;
    double bytes = static_cast<double>(probeBytes(plan)) + 16.0 * plan.stepTokens * plan.kvWidth + 2 * sampleBytes;
    for (const LayerDescription& layer : model.layers) {
        const size_t sideBytes = sizeof(ValueTally) + plan.lanes.size() * sizeof(CodeTally);
        bytes += static_cast<double>(sideBytes * sideCount * layer.kvHeads) + sampleBytes;
    }
    return bytes;
}

int Inspector::samplesFor(int ctx) {
    return std::min(mostSamples, scoredCount(ctx));
}

// One position from each of as many equal stretches, seeded by the window alone so that every device takes the same.
void Inspector::beginWindow(int window) {
    std::mt19937 random(window);
    const auto stretchStart = [&](size_t index) {
        return firstScored(m_plan.tokens) + index * scoredCount(m_plan.tokens) / m_samples.size();
    };
    for (size_t index = 0; index < m_samples.size(); ++index) {
        const size_t length = stretchStart(index + 1) - stretchStart(index);
        m_samples[index] = static_cast<int32_t>(stretchStart(index) + random() % length);
    }
    m_samplesOnDevice.upload(m_samples);
}

void Inspector::observe(std::span<const CacheWork> lanes) {
    const CacheWork& reference = lanes.front();
    LayerTallies& tallies = m_layers[reference.layer];
    const int heads = m_model.layers[reference.layer].kvHeads;
    const PositionBinning binning{reference.firstPosition, positionsPerBinFor(m_plan.tokens)};
    m_backend.tallyValues(reference.tokens, heads, binning, tallies.values.data());
    for (const CacheWork& work : lanes) {
        m_backend.tallyCodes(work.attention.cache, work.tokens, binning,
                             tallies.codes.data() + static_cast<ptrdiff_t>(work.lane) * heads * sideCount);
    }
    keepSampledQueries(reference);
    if (m_pass.length() == m_plan.tokens) measureErrors(reference.layer);
    tallies.hasNews = true;
}

void Inspector::keepSampledQueries(const CacheWork& reference) {
    const Rows& queries = reference.queries;
    const Rows kept = m_layers[reference.layer].sampledQueries.view(static_cast<int>(m_samples.size()), queries.width);
    for (int index = 0; index < kept.count; ++index) {
        const int row = m_samples[index] - reference.firstPosition;
        if (row < 0 || row >= queries.count) continue;
        m_backend.copy(kept.row(index), queries.row(row), static_cast<size_t>(queries.width) * bytesOf(queries.type));
    }
}

// Room for the K and V of up to one step's tokens, with the reference's slots.
TokenRows Inspector::slab(const DeviceRows& room, int layer, int first) const {
    const LayerDescription& shape = m_model.layers[layer];
    const int count = std::min(m_plan.stepTokens, m_plan.tokens - first);
    const Rows rows = room.view(sideCount * count, shape.kvHeads * shape.headDim);
    return {{rows.slice(0, count), rows.slice(count, count)}, m_pass.lane(0).slotsFrom(first)};
}

void Inspector::measureErrors(int layer) {
    const LayerDescription& shape = m_model.layers[layer];
    const Lane& reference = m_pass.lane(0);
    const CacheView& referenceCache = reference.cache().layer(layer);
    const auto attendSamples = [&](const CacheView& cache, const DeviceRows& room) {
        const Rows output = room.view(static_cast<int>(m_samples.size()), shape.queryHeads * shape.headDim);
        const Rows queries = m_layers[layer].sampledQueries.view(output.count, output.width);
        m_backend.attend(reference.over(attentionCallFor(shape, cache, queries, output), m_samplesOnDevice.data()));
        return output;
    };
    const Rows expected = attendSamples(referenceCache, m_referenceOutput);

    int gatheredFirst = -1;
    for (int lane = 1; lane < m_plan.laneCount(); ++lane) {
        const CacheView probe{m_probePages.get(), m_plan.lanes[lane][layer]};
        const auto sums = [&](int kind) {
            return m_layers[layer].errors.data() + static_cast<ptrdiff_t>(lane * errorKinds + kind) * shape.kvHeads;
        };
        for (int first = 0; first < m_plan.tokens; first += m_plan.stepTokens) {
            const TokenRows originals = slab(m_originals, layer, first);
            const TokenRows roundTripped = slab(m_roundTripped, layer, first);
            if (std::exchange(gatheredFirst, first) != first) m_backend.gather(referenceCache, originals);
            m_backend.store(probe, originals);
            m_backend.gather(probe, roundTripped);
            for (const Side side : {Keys, Values}) {
                m_backend.sumErrors(originals.sides[side], roundTripped.sides[side], shape.kvHeads, sums(side));
            }
        }
        m_backend.sumErrors(expected, attendSamples(probe, m_probeOutput), shape.kvHeads, sums(attentionErrors));
    }
}

void Inspector::report(int layer, const Job& job) {
    const LayerTallies& tallies = m_layers[layer];
    if (!tallies.hasNews) return;
    const size_t heads = m_model.layers[layer].kvHeads;
    const int bins = divideUp(m_plan.tokens, positionsPerBinFor(m_plan.tokens));
    const auto values = tallies.values.download(0, heads * sideCount);
    const auto codes = tallies.codes.download(0, m_plan.lanes.size() * heads * sideCount);
    const auto errors = tallies.errors.download(0, m_plan.lanes.size() * heads * errorKinds);
    reset(layer);

    LayerValues layerValues{layer, decltype(LayerValues::heads)(heads)};
    for (size_t index = 0; index < values.size(); ++index) {
        layerValues.heads[index / sideCount][index % sideCount] =
            statsOf(values[index], m_model.layers[layer].headDim, bins);
    }
    job.send(layerValues);

    for (int lane = 0; lane < m_plan.laneCount(); ++lane) {
        LayerStats stats{lane, layer, std::vector<HeadStats>(heads)};
        for (size_t head = 0; head < heads; ++head) {
            const auto error = [&](int kind) { return errors[(lane * errorKinds + kind) * heads + head]; };
            for (const Side side : {Keys, Values}) {
                const bool scaled = m_plan.lanes[lane][layer].sides[side].groups > 0;
                stats.heads[head].sides[side] =
                    statsOf(codes[(lane * heads + head) * sideCount + side], error(side), scaled ? bins : 0);
            }
            stats.heads[head].attentionError = error(attentionErrors);
        }
        job.send(stats);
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
