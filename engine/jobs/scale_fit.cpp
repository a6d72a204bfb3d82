#include "engine/jobs/scale_fit.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "engine/checkpoint/scale_audit.h"
#include "engine/jobs/attribution.h"
#include "engine/jobs/calibration.h"
#include "engine/jobs/local_errors.h"
#include "engine/records/metrics.h"

namespace kvscope {
namespace {

constexpr int auditedTokens = 2048;
// A scale is at fault where attention errs this many times as much as with one that fits, and by so much more.
constexpr double misfitErrorRatio = 1.5;
constexpr double misfitErrorMargin = 0.02;

// Counts what the format does to the reference's K and V, which pass through a cache of their own.
class CodeCounter : private CacheObserver {
public:
    CodeCounter(const LoadedModel& loaded, CacheShape shape)
        : m_loaded(loaded), m_shape(std::move(shape)), m_workspace(loaded.backend()) {
        for (const CacheLayer& layer : m_shape.layers)
            m_tallies.emplace_back(loaded.backend(), std::vector<CodeTally>(size_t{sideCount} * layer.shape.kvHeads));
    }

    void count(int layer, const LayerStep& rows) {
        const int tokens = rows.queries.count;
        KvCache cache(m_loaded.backend(), planCache(m_shape.only(layer), {1, tokens, tokens, tokens}), m_workspace,
                      m_loaded.model.cacheScales().subspan(layer, 1));
        m_layer = layer;
        cache.beginStep(std::array{Feed{cache.open(), tokens, tokens}});
        cache.runLayer(0, {{rows.sides[Keys], rows.sides[Values]}, rows.queries, rows.queries.slice(0, 0), {}}, *this);
        cache.endStep();
    }

    // [head][side]
    std::vector<CodeTally> talliesOf(int layer) const {
        return m_tallies[layer].download(0, size_t{sideCount} * m_shape.layers[layer].shape.kvHeads);
    }

private:
    void stored(const CacheView& cache, const TokenRows& originals, int /*firstPosition*/) override {
        m_loaded.backend().tallyCodes(cache, originals, {0, originals.count()}, m_tallies[m_layer].data());
    }

    LoadedModel m_loaded;
    CacheShape m_shape;
    Workspace m_workspace;
    std::vector<DeviceArray<CodeTally>> m_tallies;
    int m_layer = 0;
};

// K or V of one layer under the checkpoint's scale.
struct SideFit {
    int layer;
    Side side;
    const GivenScales& given;
    const std::vector<std::vector<float>>& channelPeaks;
    std::span<const CodeTally> tallies;
    const HeadErrors& errors;
    const HeadErrors& calibratedErrors;

    auto heads() const { return std::views::iota(0, static_cast<int>(errors.size())); }
    const CodeTally& tally(int head) const { return tallies[head * sideCount + side]; }
    double excess(int head) const {
        return relativeError(errors[head]) - misfitErrorRatio * relativeError(calibratedErrors[head]);
    }
    float scale(int head) const {
        const std::vector<float>& scales = given.sides[side];
        return scales.empty() ? 1 : scales[scales.size() > 1 ? head : 0];
    }
};

void describeFit(const SideFit& fit, CarriedScale& scale) {
    scale.peaks = fit.given.peaks[fit.side];
    for (const int head : fit.heads()) {
        const CodeTally& tally = fit.tally(head);
        const auto values = static_cast<double>(tally.values * fit.errors.size());
        scale.rangeUsed = std::max<double>(scale.rangeUsed, scale.peaks[head] / fit.scale(head) / E4m3::largest());
        scale.clipped += static_cast<double>(tally.saturated) / values;
        scale.flushed += static_cast<double>(tally.flushed) / values;
    }
}

// With the attention error that it costs.
std::optional<std::pair<double, ScaleFinding>> misfitOf(const SideFit& fit) {
    const auto knownExcess = [&](int head) { return std::isnan(fit.excess(head)) ? 0 : fit.excess(head); };
    const int head = std::ranges::max(fit.heads(), {}, knownExcess);
    if (knownExcess(head) < misfitErrorMargin) return std::nullopt;

    const auto percent = [](double share) { return headMetrics().front().format(share); };
    const auto magnitude = [](double value) { return metrics::scale.format(value); };
    const CodeTally& tally = fit.tally(head);
    const std::vector<float>& peaks = fit.channelPeaks[head];
    const auto channel = static_cast<int>(std::ranges::max_element(peaks) - peaks.begin());
    const bool clips = tally.saturated > 0;
    const std::string share =
        percent(static_cast<double>(clips ? tally.saturated : tally.flushed) / static_cast<double>(tally.values));
    const std::string reach = magnitude(E4m3::largest() * fit.scale(head));
    const std::string evidence =
        clips ? std::format("{} of the values are clipped at {}; they reach {} in channel {}", share, reach,
                            magnitude(peaks[channel]), channel)
              : std::format("the range goes to {} and the values only to {}, so {} of them read back as zero", reach,
                            magnitude(peaks[channel]), share);
    const double error = relativeError(fit.errors[head]);
    return std::pair(
        error,
        ScaleFinding{
            clips ? ScaleFinding::Kind::Saturation : ScaleFinding::Kind::Flushing, fit.side, fit.layer, head,
            std::format("Layer {}, head {}, {}: at scale {}, {}. Attention error is {} there, and {} with a scale that "
                        "fits.",
                        fit.layer, head, "KV"[fit.side], magnitude(fit.scale(head)), evidence, percent(error),
                        percent(relativeError(fit.calibratedErrors[head]))),
            std::format("A scale of {} fits this layer; 'kvscope-cli calibrate' writes such scales.",
                        magnitude(fp8ScaleFor(std::ranges::max(fit.given.peaks[fit.side])))),
            clips ? std::optional(channel) : std::nullopt});
}

void addFit(ScaleAudit& audit, const ModelSetup& setup, Model& model, WindowSpan windows, Job& job) {
    // Those that cannot be used have their finding already, and count as missing here.
    for (GivenScales& given : model.editCacheScales()) given.fault.clear();
    const LoadedModel loaded{setup, model, job};
    const auto ctx = static_cast<int>(windows.front().size());
    const std::array whole{parseFormat("e4m3+scale=checkpoint+divide"), parseFormat("e4m3+scale=calibrated+divide")};
    CodeCounter counter(loaded, setup.shapeOf(whole.front(), ctx));
    const std::vector<LayerPeaks> peaks = calibrate(
        setup, model, windows, job,
        [&](int layer, const LayerStep& rows, Range /*positions*/, Sequence /*held*/) { counter.count(layer, rows); });

    std::vector<Format> formats(std::from_range, whole);
    for (const Side side : {Keys, Values}) {
        for (const Format& each : whole)
            formats.push_back(sideOf(each, setup.formats().front(), model.description().layers, side));
    }
    job.beginActivity("Measuring attention under the scales");
    const auto errors = localErrors(loaded, formats, windows);

    std::vector<std::pair<double, ScaleFinding>> misfits;
    for (LayerScales& scales : audit.layers) {
        const int layer = scales.layer;
        const std::vector<CodeTally> tallies = counter.talliesOf(layer);
        scales.attentionError = relativeError(pooledOver(errors[0][layer]));
        scales.calibratedAttentionError = relativeError(pooledOver(errors[1][layer]));
        for (const Side side : {Keys, Values}) {
            const auto own = std::span(errors).subspan(whole.size() * (side + 1));
            const SideFit fit{
                layer,         side,         model.cacheScales()[layer], peaks[layer].sides[side], tallies,
                own[0][layer], own[1][layer]};
            describeFit(fit, scales.sides[side]);
            if (auto misfit = misfitOf(fit)) misfits.push_back(std::move(*misfit));
        }
    }
    std::ranges::stable_sort(misfits, std::greater(), [](const auto& each) { return each.first; });
    const auto place = std::ranges::upper_bound(audit.findings, ScaleFinding::Kind::Unusable, {}, &ScaleFinding::kind);
    audit.findings.insert_range(place, misfits | std::views::values);
    audit.tokens = std::ssize(windows) * ctx;
}

}  // namespace

void audit(const AuditRequest& asked, Job& job) {
    const CompareRequest& request = asked.request;
    const auto auditNames = [&] {
        ModelSource source(request.model, job.downloadProgress());
        source.fetch(ModelPart::Config);
        return auditScales(source.fetch(ModelPart::Weights));
    };
    if (!asked.withText) return job.send(auditNames());

    ModelSetup setup(job, request.model, parseLanes(request.reference, {}), request.device);
    const TokenWindows windows = windowsOfText(request, setup, auditedTokens);
    Model model = setup.loadModel();
    ScaleAudit found = auditNames();
    addFit(found, setup, model, windows, job);
    job.send(found);
}

}  // namespace kvscope
