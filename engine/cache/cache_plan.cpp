#include "engine/cache/cache_plan.h"

#include <algorithm>
#include <ranges>

#include "engine/cache/paged_cache.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

bool readsOwnCallRaw(const LayerFormat& format) {
    return format.rawCalls != RawCalls::None ||
           std::ranges::any_of(format.sides, [](const SideFormat& side) { return side.timing != Timing{}; });
}

// Layers that all keep the same tokens share one block table, so vLLM leaves each its own size.
void padToLargestPage(std::vector<CacheLayer>& all) {
    auto layers = all | std::views::filter([](const CacheLayer& layer) { return layer.shape.ownsCache(); });
    const auto windowOf = [](const CacheLayer& layer) { return layer.shape.window; };
    if (std::ranges::adjacent_find(layers, std::not_equal_to(), windowOf) == layers.end()) return;
    size_t largest = 0;
    for (const CacheLayer& layer : layers) largest = std::max(largest, layer.codes.pageBytes());
    for (CacheLayer& layer : layers) {
        PageLayout& codes = layer.codes;
        if (largest % codes.pageBytes() == 0) continue;
        const size_t tiles = codes.pageBytes() / codes.tileBytes;
        codes.tileBytes = roundUp(static_cast<int>(divideUp(largest, tiles)), chunkBytes);
    }
}

PageLayout heldBy(const LayerDescription& layer, const PageLayout& layout) {
    return layer.isLatent ? withKeysAsValues(layout) : layout;
}

// Of a fitted layer, whose elements no longer depend on the model.
LayerFormat withNamedElements(LayerFormat format) {
    for (SideFormat& side : format.sides) side.elementOfModel = false;
    return format;
}

bool isPlainCast(const LayerFormat& format) {
    LayerFormat cast;
    for (const Side side : {Keys, Values}) cast.sides[side].quantizer.element = format.sides[side].quantizer.element;
    return format == cast;
}

int residualOf(const Timing& timing, int length) {
    if (timing.moment == Moment::PrefixStore) return length;
    return timing.moment == Moment::Sliding ? timing.tokens : std::max(0, timing.tokens - 1);
}

// The most raw tokens that a sequence holds between calls, at its start and at its end.
struct RawEnds {
    int sinks = 0;
    int recent = 0;
};

RawEnds rawEndsOf(const CacheShape& shape, int length) {
    RawEnds ends;
    for (const CacheLayer& layer : shape.layers) {
        ends.sinks = std::max(ends.sinks, layer.format.sinks);
        for (const SideFormat& side : layer.format.sides)
            ends.recent = std::max(ends.recent, residualOf(side.timing, length));
    }
    return ends;
}

}  // namespace

PageLayout rawLayout(Scalar type, int heads, int headDim) {
    Quantizer cast;
    cast.element = type == Scalar::F32 ? Element::F32 : type == Scalar::F16 ? Element::F16 : Element::Bf16;
    return makePageLayout(cast, cast, heads, headDim, rawPageTokens);
}

int CacheLayer::headScaleCount() const {
    const auto hasScale = [](const SideFormat& side) { return side.headScale.source != ScaleSource::None; };
    return sideCount * ((std::ranges::any_of(format.sides, hasScale) ? shape.kvHeads : 0) +
                        (format.queries && hasScale(*format.queries) ? shape.queryHeads : 0));
}

std::vector<PageLayout> CacheShape::codeLayouts() const {
    std::vector<PageLayout> layouts;
    std::ranges::transform(layers, std::back_inserter(layouts), &CacheLayer::codes);
    return layouts;
}

std::vector<PageLayout> CacheShape::rawLayouts() const {
    std::vector<PageLayout> layouts;
    for (const CacheLayer& layer : layers) {
        if (layer.rawIndex >= 0)
            layouts.push_back(heldBy(layer.shape, rawLayout(modelType, layer.shape.kvHeads, layer.shape.headDim)));
    }
    return layouts;
}

std::vector<PageLayout> CacheShape::stateLayouts() const {
    std::vector<PageLayout> layouts;
    for (const CacheLayer& layer : layers) {
        const int bytes = roundUp(static_cast<int>(layer.shape.stateBytes()), chunkBytes);
        layouts.push_back({.sides = {}, .heads = 1, .pageTokens = 1, .tileBytes = bytes});
    }
    return layouts;
}

size_t CacheShape::stateBytes() const {
    return pageBytesOf(stateLayouts());
}

size_t CacheShape::sharedScaleBytes() const {
    size_t floats = 0;
    for (const CacheLayer& layer : layers) floats += layer.headScaleCount() + layer.centreCount();
    return floats * sizeof(float);
}

CacheShape CacheShape::only(int layer) const {
    CacheShape one{{layers[layer]}, paging, modelType};
    one.layers.front().rawIndex = std::min(layers[layer].rawIndex, 0);
    one.layers.front().isShared = false;
    return one;
}

CacheShape CacheShape::from(int layer) const {
    for (int later = static_cast<int>(layers.size()) - 1; later >= layer; --later) {
        if (const int source = layers[later].shape.kvSource; source >= 0) layer = std::min(layer, source);
    }
    CacheShape rest{{layers.begin() + layer, layers.end()}, paging, modelType, weights};
    int rawLayers = 0;
    for (CacheLayer& each : rest.layers) {
        each.rawIndex = each.rawIndex < 0 ? -1 : rawLayers++;
        if (each.shape.kvSource >= 0) each.shape.kvSource -= layer;
    }
    return rest;
}

int CacheShape::middleCachedLayer() const {
    std::vector<int> cached;
    for (int layer = 0; layer < std::ssize(layers); ++layer) {
        if (layers[layer].shape.ownsCache()) cached.push_back(layer);
    }
    return cached.at(cached.size() / 2);
}

int sharedLayers(const CacheShape& lane, const CacheShape& reference) {
    if (lane.weights != reference.weights) return 0;
    const auto readsAlike = [&](const CacheLayer& own, const CacheLayer& other) {
        const LayerFormat format = withNamedElements(own.format);
        // Only a plain cast is sure not to depend on how a prompt is cut into calls.
        const bool callsAgree = lane.paging.promptChunk == reference.paging.promptChunk || isPlainCast(format);
        return callsAgree && format == withNamedElements(other.format);
    };
    const auto beside = std::span(reference.layers).last(lane.layers.size());
    const auto differing = std::ranges::mismatch(lane.layers, beside, readsAlike).in1;
    return static_cast<int>(std::ssize(reference.layers) - (lane.layers.end() - differing));
}

std::vector<LayerFormat> layerFormatsOf(Format format, std::span<const LayerDescription> layers) {
    // vLLM, whose rule that is, spares no layer at the ends of a hybrid.
    if (std::ranges::any_of(layers, &LayerDescription::isRecurrent)) format.skippedEnds = 0;
    std::vector<LayerFormat> formats = format.layers(static_cast<int>(layers.size()));
    for (auto&& [own, layer] : std::views::zip(formats, layers)) {
        if (layer.isLatent) own.sides[Values] = own.sides[Keys];
    }
    return formats;
}

CacheShape shapeCache(const Format& format, std::span<const LayerDescription> layers, Scalar modelType, int pageTokens,
                      int longestSequence) {
    CacheShape shape{{}, format.paging, modelType, format.weights};
    Paging& paging = shape.paging;
    if (paging.pageTokens == 0) paging.pageTokens = pageTokens;
    if (paging.unpaged) paging.pageTokens = roundUp(std::max(1, longestSequence), fullTileTokens);

    if (std::ranges::none_of(layers, &LayerDescription::ownsCache))
        throw InputError("No layer of the model keeps K and V, so there is no cache to quantize. Use another model.");
    const std::vector<LayerFormat> formats = layerFormatsOf(format, layers);
    int rawLayers = 0;
    for (const LayerDescription& each : layers) {
        if (!each.ownsCache()) {
            shape.layers.push_back({each, fitted(unquantizedLayer(), format.name, fullTileTokens, modelType), {}});
            if (each.kvSource >= 0) shape.layers[each.kvSource].isShared = true;
            continue;
        }
        const LayerFormat own = fitted(formats[shape.layers.size()], format.name, each.headDim, modelType);
        const PageLayout codes = makePageLayout(own.sides[Keys].quantizer, own.sides[Values].quantizer, each.kvHeads,
                                                each.headDim, paging.pageTokens, paging.tokenMajor);
        shape.layers.push_back(
            {each, own, heldBy(each, codes), own.sinks > 0 || readsOwnCallRaw(own) ? rawLayers++ : -1});
    }
    if (paging.unified) padToLargestPage(shape.layers);
    return shape;
}

size_t CachePlan::bytes() const {
    return pageBytesOf(shape.codeLayouts()) * codePages + shape.sharedScaleBytes() +
           pageBytesOf(shape.rawLayouts()) * rawPages + shape.stateBytes() * states;
}

CachePlan planCache(CacheShape shape, const CacheDemand& demand) {
    CachePlan plan{.shape = std::move(shape), .demand = demand};
    plan.codePages = demand.sequences * divideUp(demand.longestSequence, plan.shape.paging.pageTokens);
    plan.states = plan.shape.stateBytes() > 0 ? demand.sequences : 0;
    if (plan.shape.rawLayouts().empty()) return plan;

    const auto [sinks, recent] = rawEndsOf(plan.shape, demand.longestSequence);
    // Recent tokens start anywhere in a page, and so do those that pass through.
    int64_t pagesOfEach = divideUp(sinks, rawPageTokens) + (recent > 0 ? divideUp(recent - 1, rawPageTokens) + 1 : 0);
    if (demand.stepTokens > 0) {
        const bool holdsCalls = std::ranges::any_of(plan.shape.layers, readsOwnCallRaw, &CacheLayer::format);
        pagesOfEach += divideUp(holdsCalls ? firstCallTokens(plan.shape, demand.longestPrompt) : 0, rawPageTokens) + 2;
    }
    const int64_t pages = demand.sequences * pagesOfEach + divideUp(demand.stepTokens, rawPageTokens);
    plan.rawPages =
        static_cast<int>(std::min(pages, int64_t{demand.sequences} * divideUp(demand.longestSequence, rawPageTokens)));
    return plan;
}

int residualTokens(const CacheShape& shape, int length) {
    const auto [sinks, recent] = rawEndsOf(shape, length);
    return static_cast<int>(std::min<int64_t>(length, int64_t{sinks} + recent));
}

int firstCallTokens(const CacheShape& shape, int promptTokens) {
    return shape.paging.promptChunk > 0 ? std::min(promptTokens, shape.paging.promptChunk) : promptTokens;
}

int leastFirstStep(const CacheShape& shape, int promptTokens, bool continues) {
    const int call = firstCallTokens(shape, promptTokens);
    int least = 0;
    for (const CacheLayer& layer : shape.layers) {
        const LayerFormat& format = layer.format;
        // All of a call's queries read the earlier codes under the scale that its last token may still raise.
        const auto runs = [](const SideFormat& side) { return side.headScale.source == ScaleSource::RunningMax; };
        if ((continues || call < promptTokens) && std::ranges::any_of(format.sides, runs)) return promptTokens;
        const bool scalesFollow =
            format.sides[Keys].headScale.followsData() || format.sides[Values].headScale.followsData();
        if (scalesFollow && format.rawCalls == RawCalls::None) least = call;
        if (format.queries && format.queries->headScale.followsData()) least = call;
        const auto staysWide = [](const SideFormat& side) {
            return side.hadamard.size > 1 && !side.hadamard.roundsToModel;
        };
        if (format.rawCalls != RawCalls::None && std::ranges::any_of(format.sides, staysWide)) least = call;
        if (format.sides[Keys].centred) least = std::max(least, std::min(call, centredTokens));
    }
    return least;
}

}  // namespace kvscope
