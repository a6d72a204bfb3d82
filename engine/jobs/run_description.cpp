#include "engine/jobs/run_description.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "engine/cache/sliding_windows.h"
#include "engine/catalog/hub_settings.h"
#include "engine/checkpoint/scale_audit.h"
#include "engine/format/engines.h"
#include "engine/jobs/inspector.h"
#include "engine/jobs/noise_floor.h"
#include "engine/jobs/scale_gaps.h"
#include "engine/jobs/window_step.h"
#include "engine/records/shard_merge.h"
#include "engine/support/carried_files.h"
#include "engine/support/sha256.h"
#include "engine/support/wording.h"
#include "kernels/codes.h"

namespace kvscope {
namespace {

constexpr int longestPlannedExponent = 20;

// A path says where the user keeps things, which a run that is sent to others should not.
std::string modelLabel(const std::string& model) {
    namespace fs = std::filesystem;
    std::error_code notAPath;
    const fs::path path = expandHome(model);
    const std::string file = fs::is_regular_file(path, notAPath) ? path.filename() : "";
    const fs::path folder = fs::canonical(file.empty() ? path : fs::absolute(path).parent_path(), notAPath);
    if (notAPath) return model;
    // The hub cache keeps a model in models--OWNER--NAME/snapshots/COMMIT.
    const std::string cached = folder.parent_path().parent_path().filename();
    constexpr std::string_view prefix = "models--";
    if (folder.parent_path().filename() != "snapshots" || !cached.starts_with(prefix))
        return file.empty() ? folder.filename().string() : file;
    std::string name = cached.substr(prefix.size());
    if (const size_t slash = name.find("--"); slash != std::string::npos) name.replace(slash, 2, "/");
    return file.empty() ? name : name + '/' + file;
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

SharedScale sharedScaleOf(ScaleSource source) {
    using enum SharedScale;
    // By ScaleSource.
    constexpr std::array kinds{None, Given, Checkpoint, Checkpoint, FirstCall, Running, Calibrated};
    return kinds.at(std::to_underlying(source));
}

SideInfo describeSide(const SideFormat& format, const Quantizer& quantizer, bool scaled) {
    SideInfo info{.codeBits = bitsOf(quantizer.element),
                  .scaled = scaled,
                  .skipped = format.elementOfModel,
                  .followsValues = quantizer.rule != ScaleRule::None,
                  .shifted = hasOffset(quantizer) || format.centred,
                  .rotated = format.hadamard.size > 1,
                  .perChannel = format.grouping == Grouping::Tokens,
                  .sharedScale = sharedScaleOf(format.headScale.source)};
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

float queryRangeOf(const LayerFormat& format, const GivenScales& given) {
    const std::optional<SideFormat>& queries = format.queries;
    if (!queries || queries->quantizer.rule != ScaleRule::None || queries->headScale.followsData()) return 0;
    const bool isLoaded = queries->headScale.source == ScaleSource::Checkpoint && !given.queries.empty();
    return describeSide(*queries, queries->quantizer, false).largestLevel *
           (isLoaded ? std::ranges::max(given.queries) : queries->headScale.given);
}

void addCheckpointScales(RunStart& start, const PassPlan& plan, const ModelSetup& setup, const Model& model) {
    const bool asked = std::ranges::any_of(plan.lanes, readsCheckpointScales, &CachePlan::shape);
    const ScaleAudit audit = asked ? auditScales(setup.weightsFolder()) : ScaleAudit{};
    for (auto&& [lane, cache] : std::views::zip(start.lanes, plan.lanes)) {
        lane.scaleGaps = scaleGapsOf(cache.shape, model.cacheScales(), audit);
        for (const auto& [layer, given] : std::views::zip(cache.shape.layers, model.cacheScales()))
            lane.queryRanges.push_back(queryRangeOf(layer.format, given));
    }
}

bool outgrowsItsEngine(const Format& format, const CacheShape& shape, const ModelDescription& model, int ctx) {
    const CacheShape own = shapeCache(format, model.layers, model.type, shape.paging.pageTokens, ctx);
    const CacheDemand held{.longestSequence = ctx};
    return planCache(shape, held).bytes() > planCache(own, held).bytes();
}

std::string textHashOf(const Corpus& corpus) {
    std::vector<int32_t> tokens;
    for (int window = 0; window < corpus.windows(); ++window) tokens.append_range(corpus.window(window));
    return sha256Of(std::as_bytes(std::span(tokens)));
}

void markAsShard(RunStart& start, const Shard& shard) {
    start.shard = shard;
    start.textOfAllShards = start.origin.textHash;
    start.notes.push_back(shardNote(start));
}

// A file that came from another machine keeps the path that it has there.
std::string originOfFile(const std::string& path) {
    const bool isCarried = carriedFile(path) != nullptr || !carriedFilesUnder(path).empty();
    return path.empty() || isCarried ? path : withoutHome(path);
}

RunOrigin originOf(const CompareRequest& request, const ModelSetup& setup, const Corpus& corpus) {
    RunOrigin origin{
        originOfModel(request.model), {}, request.device.device, request.device.compute, request.device.threads};
    for (const Format& format : setup.formats())
        origin.lanes.push_back(isPlanFile(format.name) ? originOfFile(format.name) : format.name);
    origin.textPath = originOfFile(request.textPath);
    origin.tokensPath = originOfFile(request.tokensPath);
    origin.chunk = request.chunk;
    origin.textHash = textHashOf(corpus);
    return origin;
}

}  // namespace

std::vector<LayerInfo> layerInfosOf(const ModelDescription& model) {
    std::vector<LayerInfo> layers;
    for (const LayerDescription& layer : model.layers)
        layers.push_back({layer.queryHeads, layer.ownsCache() ? layer.kvHeads : 0, layer.headDim, layer.window,
                          layer.kvSource, layer.isLatent});
    return layers;
}

std::string originOfModel(const std::string& model) {
    std::error_code absent;
    return std::filesystem::exists(expandHome(model), absent) ? withoutHome(model) : model;
}

LaneInfo describeLane(const Format& format, std::span<const LayerDescription> layers, Scalar modelType, int pageTokens,
                      int ctx) {
    const CacheShape shape = shapeCache(format, layers, modelType, pageTokens, ctx);
    LaneInfo lane{.name = format.name,
                  .sides = {},
                  .pageTokens = shape.paging.pageTokens,
                  .unpaged = shape.paging.unpaged,
                  .residualTokens = residualTokens(shape, ctx)};
    lane.weights = format.weights.text();
    double values = 0;
    for (const CacheLayer& layer : shape.layers) {
        const auto describe = [&](Side side) {
            return describeSide(layer.format.sides[side], layer.codes.sides[side].quantizer, layer.hasScales(side));
        };
        lane.layers.push_back({describe(Keys), describe(Values)});
        lane.tokenBytes.push_back(static_cast<float>(layer.codes.pageBytes()) / static_cast<float>(lane.pageTokens));
        lane.expands |= layer.format.expands;
        if (!layer.shape.ownsCache()) continue;
        const int width = layer.shape.kvHeads * layer.shape.headDim;
        lane.bitsPerValue += bitsPerValue(layer.format, layer.shape.headDim) * width;
        values += width;
    }
    lane.bitsPerValue /= values;
    lane.sides = {overLayers(lane.layers, Keys), overLayers(lane.layers, Values)};
    if (const Preset* preset = presetOf(lane.name)) lane.about = preset->about;
    if (const auto deployment = deploymentOf(lane.name)) lane.flag = deployment->flags;
    for (int length = 1; length <= 1 << longestPlannedExponent; length *= 2)
        lane.sequenceBytes.push_back(bytesToHold(shapeCache(format, layers, modelType, pageTokens, length), length));
    return lane;
}

RunStart describeRun(const CompareRequest& request, const ModelSetup& setup, const Model& loaded, const Corpus& corpus,
                     const PassPlan& plan) {
    const int ctx = plan.longestSequence();
    const ModelDescription& model = setup.description();
    RunStart start;
    start.version = KVSCOPE_VERSION;
    start.model = modelLabel(request.model);
    start.family = model.family;
    start.text = corpus.name();
    start.layers = layerInfosOf(model);
    for (const Format& format : setup.formats())
        start.lanes.push_back(describeLane(format, model.layers, setup.modelType(), request.device.pageTokens, ctx));
    addCheckpointScales(start, plan, setup, loaded);
    start.modelHash = setup.modelHash();
    start.ctx = ctx;
    start.windows = corpus.windows();
    start.pageTokens = request.device.pageTokens;
    start.positionsPerBin = Inspector::positionsPerBinFor(ctx);
    start.attentionSamples = ErrorProbe::samplesFor(ctx);
    start.device = setup.backend().info().name;
    start.compute = setup.device().computeName();
    start.timer = setup.backend().info().timer;
    start.origin = originOf(request, setup, corpus);
    start.trainedPositions = model.trainedPositions;
    start.weightBytes = model.bytesOfWeights(parameterCount(model, model.layers));
    start.deviceBytes = static_cast<int64_t>(setup.freeBytesAtStart());
    start.notes = setup.device().notes;
    if (model.layers.front().isLatent)
        start.notes.emplace_back(
            "The cache holds one latent for each token, which attention reads as K and as V. It is stored in K's "
            "format, and counted as K.");
    if (model.diffusionBlock > 0) start.notes.push_back(diffusionNote(model));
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
    if (!request.shard.isWhole()) markAsShard(start, request.shard);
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
