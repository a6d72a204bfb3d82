#include "engine/jobs/run_description.h"

#include <algorithm>
#include <format>

#include "engine/catalog/hub_settings.h"
#include "engine/format/engines.h"
#include "engine/jobs/inspector.h"
#include "engine/jobs/noise_floor.h"
#include "engine/support/wording.h"
#include "kernels/codes.h"

namespace kvscope {
namespace {

constexpr int longestPlannedExponent = 20;

// A path says where the user keeps things, which a run that is sent to others should not.
std::string modelLabel(const std::string& model) {
    namespace fs = std::filesystem;
    std::error_code notAPath;
    fs::path folder = fs::canonical(
        fs::is_regular_file(model, notAPath) ? fs::absolute(model).parent_path() : fs::path(model), notAPath);
    if (notAPath) return model;
    // The hub cache keeps a model in models--OWNER--NAME/snapshots/COMMIT.
    if (folder.parent_path().filename() == "snapshots") folder = folder.parent_path().parent_path();
    return folder.filename().string();
}

template <Element E>
float smallestLevelOf(const Quantizer& quantizer) {
    if constexpr (isTable(E)) {
        const auto levels = std::span(quantizer.levels).first(topCode<E> + 1);
        // Without a level of zero, nothing is flushed.
        if (!std::ranges::contains(levels, 0.0F)) return 0;
        return std::abs(
            std::ranges::min(levels, {}, [](float level) { return level == 0 ? INFINITY : std::abs(level); }));
    } else {
        return isInteger(E) ? 1 : levelOf<E>(quantizer, 1);
    }
}

SideInfo describeSide(const CacheLayer& layer, Side side) {
    const Quantizer& quantizer = layer.codes.sides[side].quantizer;
    const SideFormat& format = layer.format.sides[side];
    SideInfo info{.codeBits = bitsOf(quantizer.element),
                  .scaled = layer.hasScales(side),
                  .skipped = format.elementOfModel,
                  .followsValues = quantizer.rule != ScaleRule::None,
                  .shifted = hasOffset(quantizer) || format.centred,
                  .rotated = format.hadamard.size > 1,
                  .perChannel = format.grouping == Grouping::Tokens};
    withElement(quantizer.element, [&](auto element) {
        info.smallestLevel = smallestLevelOf<element.value>(quantizer);
        const float lowest = quantizer.rule == ScaleRule::SignedExtreme || isTable(element.value)
                                 ? lowestLevel<element.value>(quantizer)
                                 : 0;
        info.largestLevel = std::max(largestLevel<element.value>(quantizer), -lowest);
    });
    return info;
}

SideInfo overLayers(std::span<const SideInfos> layers, Side side) {
    SideInfo all = layers.front()[side];
    for (const SideInfos& layer : layers) {
        const SideInfo& own = layer[side];
        if (own.skipped) continue;
        all = all.skipped ? own : SideInfo{all.codeBits == own.codeBits ? own.codeBits : 0, all.scaled || own.scaled};
    }
    return all;
}

LaneInfo describeLane(const std::string& name, const CacheShape& shape, int ctx) {
    LaneInfo lane{.name = name,
                  .sides = {},
                  .pageTokens = shape.paging.pageTokens,
                  .unpaged = shape.paging.unpaged,
                  .residualTokens = residualTokens(shape, ctx)};
    double values = 0;
    for (const CacheLayer& layer : shape.layers) {
        lane.layers.push_back({describeSide(layer, Keys), describeSide(layer, Values)});
        const int width = layer.shape.kvHeads * layer.shape.headDim;
        lane.bitsPerValue += bitsPerValue(layer.format, layer.shape.headDim) * width;
        values += width;
    }
    lane.bitsPerValue /= values;
    lane.sides = {overLayers(lane.layers, Keys), overLayers(lane.layers, Values)};
    if (const Preset* preset = presetOf(name)) lane.about = preset->about;
    if (const auto deployment = deploymentOf(name)) lane.flag = deployment->flags;
    return lane;
}

bool outgrowsItsEngine(const Format& format, const CacheShape& shape, const ModelDescription& model, int ctx) {
    const CacheShape own = shapeCache(format, model.layers, model.type, shape.paging.pageTokens, ctx);
    const CacheDemand held{.longestSequence = ctx};
    return planCache(shape, held).bytes() > planCache(own, held).bytes();
}

std::vector<int64_t> sequenceBytesOf(const Format& format, const ModelSetup& setup) {
    std::vector<int64_t> bytes;
    for (int length = 1; length <= 1 << longestPlannedExponent; length *= 2) {
        const CachePlan plan = planCache(setup.shapeOf(format, length), {.longestSequence = length});
        bytes.push_back(static_cast<int64_t>(plan.bytes() - plan.shape.sharedScaleBytes()));
    }
    return bytes;
}

RunOrigin originOf(const CompareRequest& request, const ModelSetup& setup) {
    std::error_code notAFolder;
    const bool isFolder = std::filesystem::is_directory(expandHome(request.model), notAFolder);
    RunOrigin origin{isFolder ? withoutHome(request.model) : request.model,
                     {},
                     request.device.device,
                     request.device.compute,
                     request.device.threads};
    for (const Format& format : setup.formats())
        origin.lanes.push_back(isPlanFile(format.name) ? withoutHome(format.name) : format.name);
    return origin;
}

}  // namespace

std::vector<LayerInfo> layerInfosOf(const ModelDescription& model) {
    std::vector<LayerInfo> layers;
    for (const LayerDescription& layer : model.layers)
        layers.push_back({layer.queryHeads, layer.kvHeads, layer.headDim, layer.window});
    return layers;
}

RunStart describeRun(const CompareRequest& request, const ModelSetup& setup, const Corpus& corpus,
                     const PassPlan& plan) {
    const int ctx = plan.longestSequence();
    const ModelDescription& model = setup.description();
    RunStart start;
    start.version = KVSCOPE_VERSION;
    start.model = modelLabel(request.model);
    start.family = model.family;
    start.text = corpus.name();
    start.layers = layerInfosOf(model);
    for (const CachePlan& lane : plan.lanes) {
        const Format& format = setup.formats()[start.lanes.size()];
        start.lanes.push_back(describeLane(format.name, lane.shape, ctx));
        start.lanes.back().sequenceBytes = sequenceBytesOf(format, setup);
    }
    start.ctx = ctx;
    start.windows = corpus.windows();
    start.pageTokens = request.device.pageTokens;
    start.positionsPerBin = Inspector::positionsPerBinFor(ctx);
    start.attentionSamples = ErrorProbe::samplesFor(ctx);
    start.device = setup.backend().info().name;
    start.compute = setup.device().computeName();
    start.timer = setup.backend().info().timer;
    start.origin = originOf(request, setup);
    start.trainedPositions = model.trainedPositions;
    start.weightBytes = parameterCount(model, model.layers) * bytesOf(model.type);
    start.deviceBytes = static_cast<int64_t>(setup.freeBytesAtStart());
    start.notes = setup.device().notes;
    if (quantizes(plan.lanes.front().shape)) {
        start.notes.emplace_back(
            "The reference is itself quantized, so KL is not the loss against the unquantized model.");
    }
    std::vector<std::string> widened;
    for (size_t lane = 0; lane < plan.lanes.size(); ++lane) {
        const Format& format = setup.formats()[lane];
        if (outgrowsItsEngine(format, plan.lanes[lane].shape, model, ctx)) widened.push_back(format.name);
    }
    if (!widened.empty()) {
        start.notes.push_back(std::format(
            "An all-f32 run makes the model's type f32 too, so these take more memory than in their engines: {}.",
            joined(widened, ", ")));
    }
    if (ctx > model.trainedPositions) {
        start.notes.push_back(
            std::format("The model is made for {} tokens of context; at {} even the reference may be poor.",
                        model.trainedPositions, ctx));
    }
    if (request.windows > corpus.windows()) {
        start.notes.push_back(
            std::format("The text holds only {} of the {} windows asked for.", corpus.windows(), request.windows));
    }
    return start;
}

}  // namespace kvscope
