#include "engine/jobs/tune_candidates.h"

#include <algorithm>
#include <ranges>

#include "engine/jobs/attribution.h"
#include "engine/jobs/local_errors.h"

namespace kvscope {
namespace {

// Errors on the same queries rank formats well long before they settle.
constexpr int probedTokens = 1024;
// How much a layer matters hardly depends on the context, and costs a lane for each layer. So it is measured on short
// windows, which hold this share of the search's tokens.
constexpr int sensitivityCtx = 256;
constexpr int tokensPerSensitivityToken = 4;

TokenWindows startsOf(WindowSpan windows, int diffusionBlock) {
    const auto ctx = static_cast<int>(windows.front().size());
    const int tokens = std::max(2 * sensitivityCtx, ctx * static_cast<int>(windows.size()) / tokensPerSensitivityToken);
    const auto count =
        static_cast<int>(std::min<size_t>(windows.size(), divideUp(tokens, std::min(ctx, sensitivityCtx))));
    const int length = roundUp(std::min({ctx, tokens / count, 2 * sensitivityCtx}), std::max(1, 2 * diffusionBlock));
    TokenWindows starts;
    for (const std::vector<int32_t>& window : windows.first(count))
        starts.emplace_back(window.begin(), window.begin() + length);
    return starts;
}

double finiteOr(double value, double otherwise) {
    return std::isfinite(value) ? value : otherwise;
}

struct Rung {
    double bytes;
    double kl;
    int option;
};

// Each is larger than the one before it, and loses less.
std::vector<Rung> ladderOf(const TuneSpace& space, const KlPrediction& prediction, std::span<const int> family,
                           int layer) {
    std::vector<Rung> all;
    for (const int option : family)
        all.push_back({space.options()[option].bytes[layer], prediction.of(option, layer), option});
    std::ranges::stable_sort(all, {}, [](const Rung& rung) { return std::pair(rung.bytes, rung.kl); });
    std::vector<Rung> ladder;
    for (const Rung& rung : all) {
        if (ladder.empty() || rung.kl < ladder.back().kl) ladder.push_back(rung);
    }
    return ladder;
}

// From the smallest assignment on, each step is the one that buys the most KL for its bytes and still fits.
std::vector<Assignment> frontierOf(const TuneSpace& space, const KlPrediction& prediction, std::span<const int> family,
                                   double mostBytes) {
    std::vector<std::vector<Rung>> ladders;  // by layer, from its present rung up
    Assignment assignment;
    double bytes = 0;
    for (int layer = 0; layer < space.layerCount(); ++layer) {
        const Rung lowest = ladders.emplace_back(ladderOf(space, prediction, family, layer)).front();
        assignment.push_back(lowest.option);
        bytes += lowest.bytes;
    }
    for (std::vector<Assignment> frontier{assignment};; frontier.push_back(assignment)) {
        std::tuple<double, ptrdiff_t, ptrdiff_t> best{};  // gain, layer and rung
        for (const auto& [layer, ladder] : std::views::enumerate(ladders)) {
            for (const auto& [step, rung] : std::views::enumerate(ladder) | std::views::drop(1)) {
                const double more = rung.bytes - ladder.front().bytes;
                if (bytes + more <= mostBytes)
                    best = std::max(best, {(ladder.front().kl - rung.kl) / more, layer, step});
            }
        }
        const auto [gain, layer, step] = best;
        if (step == 0) return frontier;
        std::vector<Rung>& ladder = ladders[layer];
        bytes += ladder[step].bytes - ladder.front().bytes;
        assignment[layer] = ladder[step].option;
        ladder.erase(ladder.begin(), ladder.begin() + step);
    }
}

}  // namespace

KlPrediction::KlPrediction(const LoadedModel& loaded, const TuneSpace& space, WindowSpan windows) : m_space(space) {
    loaded.job.beginActivity(std::format("Measuring {} ways to store K or V", space.probes().size()));
    for (const auto& layers : localErrors(loaded, space.probes(), firstWindows(windows, probedTokens))) {
        std::vector<double>& noise = m_noise.emplace_back();
        for (const HeadErrors& heads : layers) {
            const ErrorSums sums = pooledOver(heads);
            noise.push_back(sums.noise == 0 ? 0 : finiteOr(sums.noise / sums.signal, INFINITY));
        }
    }

    loaded.job.beginActivity("Measuring how much each layer matters");
    const bool byLayer = !space.families().empty();
    const Attribution measured = attribute(loaded, TuneSpace::yardstick(),
                                           startsOf(windows, loaded.model.description().diffusionBlock), byLayer);
    std::vector<double> ofLayers(space.layerCount(), 1);
    for (const auto& [layer, kl] : std::views::enumerate(measured.layers))
        ofLayers[layer] = finiteOr(kl.mean / (m_noise[Keys][layer] + m_noise[Values][layer]), 0);
    for (const Side side : {Keys, Values}) {
        double sum = 0;
        for (const auto& [weight, noise] : std::views::zip(ofLayers, m_noise[side])) sum += finiteOr(weight * noise, 0);
        for (const double weight : ofLayers)
            m_weights[side].push_back(weight * finiteOr(measured.sides[side].mean / sum, 1));
    }
}

double KlPrediction::of(int option, int layer) const {
    double kl = 0;
    for (const Side side : {Keys, Values}) {
        const int probe = m_space.options()[option].probes[side];
        if (probe != LayerOption::noProbe) kl += finiteOr(m_weights[side][layer] * m_noise[probe][layer], INFINITY);
    }
    return kl;
}

std::vector<TuneCandidate> candidatesIn(const TuneSpace& space, const KlPrediction& prediction, double mostBytes) {
    const double unquantizedBytes = space.bytesOf(space.options()[TuneSpace::unquantized].format);
    std::vector<TuneCandidate> candidates;
    const auto add = [&](const Assignment& assignment, int family) {
        TuneCandidate candidate{assignment, family < 0, space.bytesOf(assignment), 0, family};
        for (int layer = 0; layer < space.layerCount(); ++layer)
            candidate.predictedKl += prediction.of(assignment[layer], layer);
        if (candidate.bytes <= mostBytes && candidate.bytes < unquantizedBytes)
            candidates.push_back(std::move(candidate));
    };
    for (int option = 0; option < std::ssize(space.options()); ++option)
        add(Assignment(space.layerCount(), option), -1);
    for (const auto& [family, options] : std::views::enumerate(space.families())) {
        for (const Assignment& assignment : frontierOf(space, prediction, options, mostBytes)) {
            if (!space.isUniform(assignment)) add(assignment, static_cast<int>(family));
        }
    }
    return candidates;
}

}  // namespace kvscope
