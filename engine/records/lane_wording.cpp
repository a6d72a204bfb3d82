#include "engine/records/lane_wording.h"

#include <algorithm>
#include <format>

#include "engine/support/wording.h"

namespace kvscope {

std::string siteText(const Site& site) {
    return std::format("layer {}, head {}, {}", site.layer, site.head, site.side == Keys ? 'K' : 'V');
}

std::string countText(uint64_t count) {
    return count < 1000 ? std::to_string(count) : std::format("{},{:03}", countText(count / 1000), count % 1000);
}

std::string faultText(const Fault& fault, const HeadStats& stats) {
    if (countOf(stats, &SideStats::values) == 0) return "-";
    const uint64_t count = countOf(stats, fault.count);
    return count == 0 ? "0" : std::format("{} ({})", countText(count), fault.format(fault.shareOf(stats)));
}

int cachedLayerCount(const RunStart& start) {
    return static_cast<int>(std::ranges::count_if(start.layers, &LayerInfo::ownsCache));
}

std::string layersText(const RunStart& start) {
    const auto recurrent = std::ranges::count_if(start.layers, &LayerInfo::isRecurrent);
    const auto reading = std::ssize(start.layers) - cachedLayerCount(start) - recurrent;
    std::string text = std::format("{} layers", start.layers.size());
    if (recurrent > 0) text += std::format(", {} recurrent", recurrent);
    if (reading > 0) text += std::format(", {} with shared K and V", reading);
    return text;
}

std::string noCacheText(const LayerInfo& layer) {
    if (layer.ownsCache()) return {};
    return layer.isRecurrent() ? "is recurrent, and has no KV cache"
                               : std::format("reads the cache of layer {}", layer.kvSource);
}

std::string traitsText(const LaneInfo& lane, const RunStart& start) {
    std::vector<std::string> traits;
    if (!lane.flag.empty()) traits.push_back(lane.flag);
    if (!lane.weights.empty() && !lowerCase(lane.name).contains("weights="))
        traits.push_back("weights " + lane.weights);
    if (lane.unpaged) {
        traits.emplace_back("unpaged");
    } else if (lane.pageTokens != 0 && lane.pageTokens != start.pageTokens) {
        traits.push_back(std::format("{}-token pages", lane.pageTokens));
    }
    if (lane.residualTokens > 0) traits.push_back(std::format("up to {} tokens unquantized", lane.residualTokens));
    int skipped = 0;
    for (int layer = 0; layer < std::ssize(lane.layers); ++layer)
        skipped += start.layers[layer].ownsCache() && lane.skips(layer) ? 1 : 0;
    if (skipped > 0) traits.push_back(std::format("{} of {} layers unquantized", skipped, cachedLayerCount(start)));
    return joined(traits, "; ");
}

bool isExact(std::string_view compute, std::string_view reference) {
    return compute == "f32" && lowerCase(reference) == "fp32";
}

bool isExact(const RunStart& start) {
    return isExact(start.compute, start.lanes.front().name);
}

std::string failedReferenceText(const std::string& reference) {
    // Both have the range of f32, so no wider type would help.
    const bool cannotOverflow = lowerCase(reference) == "bf16" || lowerCase(reference) == "fp32";
    return std::format("The reference, {}, gave logits that are not finite, so nothing can be measured against it. {}",
                       reference,
                       cannotOverflow ? "The weights are damaged or do not fit config.json: get the checkpoint again."
                                      : "Its range may be too narrow for this model: make bf16 the reference.");
}

std::string zeroHeadsText(const RunResults& results) {
    const std::vector<Site> sites = zeroHeads(results);
    if (sites.empty()) return {};
    return std::format("The model's own K or V is all zero in {} {}, first in {}. Relative errors have no value there.",
                       sites.size(), sites.size() == 1 ? "place" : "places", siteText(sites.front()));
}

std::string warningText(const LaneSummary& lane, const RunStart& start) {
    if (lane.quantizedNothing()) {
        const bool waits = start.lanes[lane.lane].residualTokens > 0;
        return std::format(
            "{} {}, so it is not ranked. {}", lane.name, quantizedNothingText,
            waits ? "Use a longer context, or let it start earlier." : "It leaves every layer in the model's type.");
    }
    const std::string where = lane.firstNonFinite ? siteText(*lane.firstNonFinite) : "";
    if (lane.standing != Standing::Failed) {
        return where.empty() ? "" : std::format("{} holds NaN or infinity, first in {}.", lane.name, where);
    }
    return std::format("{} failed: its logits were not finite. {}", lane.name,
                       where.empty() ? "No NaN or infinity was counted in its cache."
                                     : "NaN or infinity first appears in " + where + ".");
}

}  // namespace kvscope
