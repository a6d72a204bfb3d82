#include "engine/jobs/calibration.h"

#include <algorithm>
#include <ranges>

#include "engine/checkpoint/scale_audit.h"
#include "engine/checkpoint/scaled_copy.h"
#include "engine/jobs/compare.h"
#include "engine/jobs/corpus.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

// Ranges settle long before this.
constexpr int mostCalibrationTokens = 1 << 14;

bool asksForCalibration(const LayerFormat& layer) {
    const auto asks = [](const SideFormat& side) { return side.headScale.source == ScaleSource::Calibrated; };
    return std::ranges::any_of(layer.sides, asks) || (layer.queries && asks(*layer.queries));
}

std::vector<std::vector<float>> channelPeaksOf(const DeviceArray<ValueTally>& tallies, int heads, int headDim,
                                               Side side) {
    const std::vector<ValueTally> all = tallies.download(0, static_cast<size_t>(heads) * sideCount);
    std::vector<std::vector<float>> peaks;
    for (int head = 0; head < heads; ++head)
        peaks.emplace_back(std::from_range, std::span(all[head * sideCount + side].channelPeaks).first(headDim));
    return peaks;
}

std::vector<float> peaksOfKvHeads(const std::vector<std::vector<float>>& channels, int kvHeads) {
    std::vector<float> peaks;
    for (const auto& sharing : channels | std::views::chunk(channels.size() / kvHeads))
        peaks.push_back(std::ranges::max(sharing | std::views::join));
    return peaks;
}

}  // namespace

std::vector<LayerPeaks> calibrate(const ModelSetup& setup, Model& model, WindowSpan windows, Job& job,
                                  const decltype(WindowWatch::seeLayer)& seeLayer) {
    Backend& backend = setup.backend();
    const std::vector<LayerDescription>& layers = model.description().layers;
    const auto ctx = static_cast<int>(windows.front().size());
    std::vector<DeviceArray<ValueTally>> ofSides;
    std::vector<DeviceArray<ValueTally>> ofQueries;
    for (const LayerDescription& layer : layers) {
        ofSides.emplace_back(backend, std::vector<ValueTally>(static_cast<size_t>(layer.kvHeads) * sideCount));
        ofQueries.emplace_back(backend, std::vector<ValueTally>(static_cast<size_t>(layer.queryHeads) * sideCount));
    }
    const auto tally = [&](int layer, const LayerStep& rows, Range positions, Sequence sequence) {
        const PositionBinning binning{positions.begin, divideUp(ctx, positionBins)};
        backend.tallyValues({{rows.sides[Keys], rows.sides[Values]}}, layers[layer].kvHeads, binning,
                            ofSides[layer].data());
        backend.tallyValues({{rows.queries, rows.queries}}, layers[layer].queryHeads, binning, ofQueries[layer].data());
        if (seeLayer) seeLayer(layer, rows, positions, sequence);
    };
    job.beginActivity("Measuring the ranges of K, V and Q");
    ForwardPass pass(backend, model, LoadedModel{setup, model, job}.referencePlan(ctx));
    for (const auto& [index, tokens] : std::views::enumerate(windows))
        walkWindow(pass, tokens, {.seeLayer = tally}, job, ProgressSpan().part(index, 1, windows.size()));

    std::vector<LayerPeaks> peaks(layers.size());
    for (const auto& [index, layer] : std::views::enumerate(layers)) {
        if (!layer.ownsCache()) continue;
        GivenScales& given = model.editCacheScales()[index];
        for (const Side side : {Keys, Values}) {
            peaks[index].sides[side] = channelPeaksOf(ofSides[index], layer.kvHeads, layer.headDim, side);
            given.peaks[side] = peaksOfKvHeads(peaks[index].sides[side], layer.kvHeads);
        }
        given.queryPeaks =
            peaksOfKvHeads(channelPeaksOf(ofQueries[index], layer.queryHeads, layer.headDim, Keys), layer.kvHeads);
    }
    return peaks;
}

void calibrateIfAsked(const ModelSetup& setup, Model& model, std::span<const int32_t> window, Job& job) {
    const auto asks = [&](const Format& format) {
        return std::ranges::any_of(format.layers(static_cast<int>(model.cacheScales().size())), asksForCalibration);
    };
    if (std::ranges::any_of(setup.formats(), asks))
        calibrate(setup, model, TokenWindows{{window.begin(), window.end()}}, job);
}

float fp8ScaleFor(float peak) {
    return peak > 0 ? std::max(peak / (E4m3::largest() / calibrationHeadroom), std::numeric_limits<float>::min()) : 1;
}

void adoptCalibratedScales(Model& model) {
    const auto scaleOf = [](const std::vector<float>& peaks) {
        return std::vector{fp8ScaleFor(std::ranges::max(peaks))};
    };
    for (auto&& [given, layer] : std::views::zip(model.editCacheScales(), model.description().layers)) {
        if (layer.isRecurrent()) continue;
        // vLLM reads a shared cache with the scales of the layer that reads it.
        const GivenScales& seen = layer.ownsCache() ? given : model.cacheScales()[layer.kvSource];
        given.sides = {scaleOf(seen.peaks[Keys]), scaleOf(seen.peaks[Values])};
        given.queries = scaleOf(seen.queryPeaks);
        given.readByTgi = true;
        given.fault.clear();
    }
}

ScalesFolder::ScalesFolder(std::filesystem::path folder, const std::string& model, Job& job)
    : m_folder(std::move(folder)), m_source(model, job.downloadProgress()) {
    if (m_folder.empty()) throw InputError("Name a new folder for the calibrated scales.");
    if (m_source.isGguf()) {
        throw InputError(
            "{} is a GGUF model, which has no place for KV scales. Name the checkpoint that it was made from.", model);
    }
    requireRoomForCopy(m_folder, m_source.fetch(ModelPart::Config));
}

void ScalesFolder::write(const Model& model) {
    m_source.fetch(ModelPart::ChatFormat);
    writeScaledCopy(m_folder, m_source.fetch(ModelPart::Weights), model.cacheScales());
}

void calibrate(const CalibrateRequest& calibration, Job& job) {
    const CompareRequest& request = calibration.request;
    ScalesFolder folder(calibration.folder, request.model, job);
    ModelSetup setup(job, request.model, parseLanes(request.reference, {}), request.device);
    const TokenWindows windows = windowsOfText(request, setup, mostCalibrationTokens);
    Model model = setup.loadModel();
    calibrate(setup, model, windows, job);
    adoptCalibratedScales(model);
    folder.write(model);

    ScaleAudit written = auditScales(calibration.folder);
    written.tokens = std::ssize(windows) * std::ssize(windows.front());
    for (LayerScales& layer : written.layers) {
        // Of a fit, calibration has measured only the peaks.
        layer.attentionError = layer.calibratedAttentionError = NAN;
        for (const Side side : {Keys, Values}) {
            CarriedScale& scale = layer.sides[side];
            scale.peaks = model.cacheScales()[layer.layer].peaks[side];
            scale.rangeUsed = std::ranges::max(scale.peaks) / scale.values.at(0) / E4m3::largest();
            scale.clipped = scale.flushed = NAN;
        }
    }
    job.send(written);
}

TokenWindows windowsOfText(CompareRequest request, ModelSetup& setup, int mostTokens) {
    const PassPlan plan = planComparison(request, setup);
    const int ctx = plan.longestSequence();
    setup.requireRoomFor(plan, 0, "Use a smaller --ctx.");
    if (request.windows == 0) request.windows = divideUp(mostTokens, ctx);
    const Corpus corpus(request, ctx, setup);
    TokenWindows windows;
    for (int index = 0; index < corpus.windows(); ++index) windows.push_back(corpus.window(index));
    return windows;
}

}  // namespace kvscope
