#include <algorithm>
#include <format>
#include <ranges>

#include "engine/records/break_even.h"
#include "engine/records/faults.h"
#include "engine/records/lane_wording.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr double mostShareOfShortWindows = 0.25;
constexpr double leastPaddingShare = 0.05;
constexpr double leastSlowdown = 1.25;
constexpr double gibibyte = 1 << 30;

Finding costFinding(std::string kind, int lane, std::string text, std::string fix, Cure cure) {
    return {.kind = std::move(kind),
            .lane = lane,
            .text = std::move(text),
            .fix = std::move(fix),
            .attentionError = NAN,
            .cures = {cure}};
}

// From the timeline's one decoding call of each layer. Empty if it lacks the lane.
std::string timesByLayerType(const RunResults& results, int lane, const std::vector<int>& shortLayers) {
    const std::vector<LayerInfo>& layers = results.start.value().layers;
    std::array<std::array<double, 2>, 2> microseconds{};  // [the reference, the lane][the other layers, the short ones]
    for (const TraceEvent& event :
         results.timeline ? std::span(results.timeline->events) : std::span<const TraceEvent>()) {
        const WorkLabel& label = event.label;
        if (label.phase != "decode" || label.layer < 0 || (label.lane != 0 && label.lane != lane)) continue;
        const int read = layers[label.layer].kvSource >= 0 ? layers[label.layer].kvSource : label.layer;
        microseconds[label.lane == lane][std::ranges::contains(shortLayers, read)] += event.nanoseconds / 1000;
    }
    if (microseconds[1][0] == 0 || microseconds[1][1] == 0) return {};
    const auto time = [&](int own, int type) { return metrics::microseconds.format(microseconds[own][type]); };
    return std::format(
        " In one decoding step KVScope's kernels took {} there against the reference's {}, and {} against "
        "{} in the others.",
        time(1, 1), time(0, 1), time(1, 0), time(0, 0));
}

std::optional<Finding> shortWindows(const RunResults& results, int lane) {
    const RunStart& start = results.start.value();
    const LaneInfo& info = start.lanes[lane];
    if (info.tokenBytes.empty() || start.lanes.front().tokenBytes.empty()) return std::nullopt;
    std::vector<int> layers;
    std::array<double, 2> saved{};  // in the other layers, and in the short ones
    for (int layer = 0; layer < std::ssize(start.layers); ++layer) {
        const int window = start.layers[layer].window;
        const bool isShort = window > 0 && window < start.ctx;
        const double perToken = start.lanes.front().tokenBytes[layer] - info.tokenBytes[layer];
        saved[isShort] += perToken * (isShort ? window : start.ctx);
        if (isShort && !info.skips(layer)) layers.push_back(layer);
    }
    const double share = saved[1] / (saved[0] + saved[1]);
    if (layers.empty() || info.bitsPerValue >= 16 || !(saved[0] > 0 && share <= mostShareOfShortWindows))
        return std::nullopt;
    Finding finding = costFinding(
        "sliding_window", lane,
        std::format("{} of {} layers, from layer {} on, see only {} tokens. In an engine that keeps only those, they "
                    "save {} of a sequence of {} tokens, and the other layers {}.{}",
                    layers.size(), cachedLayerCount(start), layers.front(), start.layers[layers.front()].window,
                    formatBytes(saved[1]), countText(start.ctx), formatBytes(saved[0]),
                    timesByLayerType(results, lane, layers)),
        "Leave the short windows unquantized.", Cure::LayersSkipped);
    finding.layer = layers.front();
    finding.moreLayers = layers;
    return finding;
}

// Only layers that differ in their windows and in their sizes are padded to one page size. Other padding is KVScope's
// own alignment, which says nothing of an engine.
bool mayShareAPageSize(const RunStart& start, const LaneInfo& lane) {
    const auto differsIn = [&](auto trait) {
        auto cached = std::views::iota(0, static_cast<int>(start.layers.size())) |
                      std::views::filter([&](int layer) { return start.layers[layer].ownsCache(); });
        return std::ranges::any_of(cached, [&](int layer) { return trait(layer) != trait(cached.front()); });
    };
    const auto sizeOf = [&](int layer) {
        const SideInfos& sides = lane.sidesIn(layer);
        return std::array{start.layers[layer].kvHeads, start.layers[layer].headDim, sides[Keys].codeBits,
                          sides[Values].codeBits};
    };
    return differsIn([&](int layer) { return start.layers[layer].window; }) && differsIn(sizeOf);
}

std::optional<Finding> paddedPages(const RunStart& start, const LaneSummary& lane) {
    if (!lane.memory || !mayShareAPageSize(start, start.lanes[lane.lane])) return std::nullopt;
    const MemoryUse& use = *lane.memory;
    const auto stored = static_cast<double>(use.codeBytes + use.scaleBytes + use.paddingBytes);
    const double share = static_cast<double>(use.paddingBytes) / stored;
    if (!(share >= leastPaddingShare && use.bytesPerToken > 0)) return std::nullopt;
    const auto ofAToken = [&](int64_t bytes) {
        return formatBytes(use.bytesPerToken * static_cast<double>(bytes) / stored);
    };
    const double tokens = gibibyte / use.bytesPerToken;
    return costFinding(
        "page_padding", lane.lane,
        std::format("{} of each page is padding: a token takes {} of codes, {} of scales and {} of "
                    "padding. {} tokens fit in 1 GiB, where {} would without it.",
                    shareText(share), ofAToken(use.codeBytes), ofAToken(use.scaleBytes), ofAToken(use.paddingBytes),
                    countText(static_cast<uint64_t>(tokens)), countText(static_cast<uint64_t>(tokens / (1 - share)))),
        "Use a format with one scale a tensor, so that the layers' page sizes divide each other.", Cure::UnpaddedPages);
}

std::optional<Finding> unfusedKernel(const RunResults& results, const LaneSummary& lane, const LaneSummary& reference) {
    const LaneInfo& info = results.start.value().lanes[lane.lane];
    if (!info.expands || info.bitsPerValue >= 16 || !lane.decode || !reference.decode) return std::nullopt;
    const double own = microsecondsPerCall(*lane.decode);
    const double usual = microsecondsPerCall(*reference.decode);
    if (!(own >= leastSlowdown * usual)) return std::nullopt;
    std::string text = std::format(
        "The whole cache is dequantized before each attention. Done so by KVScope's kernels, decoding a layer takes "
        "{}, "
        "against {} for {}.",
        metrics::microseconds.format(own), metrics::microseconds.format(usual), reference.name);
    if (results.sweep && std::ranges::contains(results.sweep->points, lane.lane, &SweepPoint::lane)) {
        const int batch = results.sweep->points.front().batch;
        text += std::format(" At batch {} it is {}.", batch,
                            breakEvenText(breakEvenOf(*results.sweep, lane.lane, 0, batch)));
    }
    return costFinding("no_fused_kernel", lane.lane, std::move(text),
                       "For speed, use a format whose attention kernel reads the codes.", Cure::FusedKernel);
}

}  // namespace

std::vector<Finding> costFaults(const RunResults& results, const LaneSummary& lane, const LaneSummary& reference) {
    std::vector<Finding> findings;
    for (const std::optional<Finding>& finding :
         {paddedPages(results.start.value(), lane), unfusedKernel(results, lane, reference),
          shortWindows(results, lane.lane)}) {
        if (finding) findings.push_back(*finding);
    }
    return findings;
}

}  // namespace kvscope
