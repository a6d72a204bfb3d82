#include "engine/jobs/tune.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "engine/cache/sliding_windows.h"
#include "engine/catalog/hub_settings.h"
#include "engine/format/engines.h"
#include "engine/jobs/calibration.h"
#include "engine/jobs/compare.h"
#include "engine/jobs/corpus.h"
#include "engine/jobs/follow_ups.h"
#include "engine/jobs/lane_scorer.h"
#include "engine/jobs/tune_shortlist.h"
#include "engine/records/recommendation.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

// Half to search on, and half to confirm on.
constexpr int tunedTokensOnCpu = 1 << 12;
constexpr int tunedTokensOnGpu = 1 << 15;
// Sums of the same bytes may differ in their last bit.
constexpr double budgetSlack = 1 + 1e-9;

std::string withoutFolder(const std::string& format) {
    return isPlanFile(format) ? std::filesystem::path(format).filename().string() : format;
}

TokenWindows windowsToTune(const TuneRequest& tune, ModelSetup& setup) {
    const int tokens = setup.backend().info().copiesWeights ? tunedTokensOnGpu : tunedTokensOnCpu;
    const PassPlan plan = planComparison(tune.request, setup);
    const int ctx = plan.longestSequence();
    TokenWindows windows = tune.windows;
    if (windows.empty()) {
        windows = windowsOfText(tune.request, setup, std::max(tokens, 2 * ctx));
    } else {
        setup.requireRoomFor(plan, 0, "Free some memory, or use a run with a smaller --ctx.");
        windows.resize(std::min<size_t>(windows.size(), std::max(2, divideUp(tokens, ctx))));
        for (const std::vector<int32_t>& window : windows) setup.requireKnown(window, "the run");
    }
    if (windows.size() >= 2) return windows;
    throw InputError(
        "Tuning needs two windows of {} tokens, one to search on and one to confirm on, and has only one. Give a "
        "longer text, more --windows or a smaller --ctx.",
        ctx);
}

class Tuner {
public:
    // Throws InputError for a goal that nothing can meet.
    Tuner(const TuneGoal& goal, const ModelSetup& setup, int ctx, std::span<const std::string> presets)
        : m_setup(setup), m_space(setup, ctx, goal.engine.empty() ? "" : findEngine(goal.engine), presets) {
        for (const LayerDescription& layer : setup.description().layers) {
            if (layer.ownsCache())
                m_bytesPerBit +=
                    (layer.isLatent ? 1 : sideCount) * layer.kvHeads * layer.headDim / 8.0 * seenShare(layer, ctx);
            m_stateBytes += static_cast<double>(layer.stateBytes()) / ctx;
        }
        if (!goal.memoryOf.empty()) m_budgetFormat = setup.formats().back();
        m_tuning.engine = m_space.engine();
        m_tuning.budgetBytes = m_budgetFormat          ? m_space.bytesOf(*m_budgetFormat)
                               : goal.bitsPerValue > 0 ? goal.bitsPerValue * m_bytesPerBit + m_stateBytes
                                                       : goal.bytesPerToken;
        m_tuning.klLimit = goal.klLimit > 0 || goal.hasBudget() ? goal.klLimit : defaultKlLimit;
        m_tuning.ctx = ctx;
        m_tuning.reference = withoutFolder(setup.formats().front().name);
        m_tuning.referenceBytes = m_space.bytesOf(setup.formats().front());
        requireChoices();
    }

    Tuning run(const LoadedModel& loaded, WindowSpan search, WindowSpan confirm) && {
        const bool hasBudget = m_tuning.budgetBytes > 0;
        const KlPrediction prediction(loaded, m_space, search);
        Shortlist list(candidatesIn(m_space, prediction, hasBudget ? m_tuning.budgetBytes * budgetSlack : INFINITY),
                       hasBudget ? 0 : m_tuning.klLimit, !m_space.engine().empty());
        if (const Shortlist::Picks picks = list.toMeasure(); !picks.empty()) {
            loaded.job.beginActivity(std::format("Scoring the best {} choices", picks.size()));
            const LaneKls kls = score(loaded, formatsOf(picks), search);
            for (int index = 0; index < std::ssize(picks); ++index) list.learn(*picks[index], kls.of(index));
        }
        m_tuning.searchPositions = std::ssize(search) * scoredCount(m_tuning.ctx);

        const Shortlist::Picks picks = list.toConfirm();
        std::vector<Format> formats = formatsOf(picks);
        if (m_budgetFormat && !std::ranges::contains(formats, m_budgetFormat->name, &Format::name))
            formats.push_back(*m_budgetFormat);
        loaded.job.beginActivity("Confirming on other text");
        conclude(list, picks, formats, score(loaded, formats, confirm));
        return std::move(m_tuning);
    }

private:
    double bitsIn(double bytes) const { return std::max(0.0, bytes - m_stateBytes) / m_bytesPerBit; }

    void requireChoices() const {
        const auto bytesOf = [](const LayerOption& option) {
            return std::ranges::fold_left(option.bytes, 0.0, std::plus());
        };
        const LayerOption& smallest = *std::ranges::min_element(m_space.options(), {}, bytesOf);
        const double least = m_space.bytesOf(smallest.format);
        const double unquantized = m_space.bytesOf(m_space.options()[TuneSpace::unquantized].format);
        const double budget = m_tuning.budgetBytes;
        if (least >= unquantized) {
            throw InputError(
                "No format of {} that fits this model holds less than an unquantized cache at a context of {}, so "
                "there is nothing to tune. Use compare --engine {} to see what they do.",
                m_space.engine(), m_tuning.ctx, m_space.engine());
        }
        if (budget >= unquantized) {
            throw InputError("A budget of {:.3g} bits a value holds an unquantized cache. Give a smaller one.",
                             bitsIn(budget));
        }
        if (budget > 0 && budget * budgetSlack < least) {
            throw InputError("A budget of {:.3g} bits a value is too small: the smallest choice, {}, takes {:.4g}.",
                             bitsIn(budget), smallest.format.name, bitsIn(least));
        }
    }

    std::vector<Format> formatsOf(const Shortlist::Picks& picks) const {
        std::vector<Format> formats;
        for (const TuneCandidate* pick : picks) formats.push_back(m_space.formatOf(pick->assignment));
        return formats;
    }

    LaneKls score(const LoadedModel& loaded, std::span<const Format> formats, WindowSpan windows) const {
        return scoreLanes(loaded, m_setup.formats().front(), formats, windows, m_setup.device().compute);
    }

    // The uniform choices compete to the end, so the result is never worse than the best of them.
    void conclude(const Shortlist& list, const Shortlist::Picks& picks, std::span<const Format> formats,
                  const LaneKls& kls) {
        std::vector ranked(std::from_range, std::views::iota(0, static_cast<int>(picks.size())));
        std::ranges::stable_sort(ranked, {}, [&](int index) { return list.standingOf(*picks[index], kls.of(index)); });
        const int best = ranked.at(0);
        if (std::isnan(kls.of(best).mean))
            throw std::runtime_error("No choice gave finite logits. Run compare to see where they fail.");

        std::vector<int> shown;
        const auto show = [&](TunedChoice::Role role, int index) {
            if (std::ranges::contains(shown, index)) return;
            shown.push_back(index);
            const double bytes = m_space.bytesOf(formats[index]);
            m_tuning.choices.push_back({role, withoutFolder(formats[index].name), bytes, bitsIn(bytes), kls.of(index),
                                        kls.difference(index, best)});
        };
        show(TunedChoice::Role::Plan, best);
        const auto uniform = std::ranges::find_if(ranked, [&](int index) { return picks[index]->uniform; });
        if (uniform != ranked.end()) show(TunedChoice::Role::BestUniform, *uniform);
        if (m_budgetFormat) {
            const auto found = std::ranges::find(formats, m_budgetFormat->name, &Format::name);
            show(TunedChoice::Role::Budget, static_cast<int>(found - formats.begin()));
        }
        m_tuning.confirmPositions = kls.positions();
        describePlan(*picks[best], formats[best]);
    }

    void describePlan(const TuneCandidate& plan, const Format& format) {
        // A preset may skip layers of its own accord.
        const CacheShape shape = m_setup.shapeOf(format, m_tuning.ctx);
        for (const auto& [option, layer] : std::views::zip(plan.assignment, shape.layers)) {
            const bool isSkipped = std::ranges::all_of(layer.format.sides, &SideFormat::elementOfModel);
            const std::string& name = m_space.options()[isSkipped ? TuneSpace::unquantized : option].format.name;
            m_tuning.layers.push_back(layer.shape.ownsCache() ? name : "");
        }
        m_tuning.plan =
            m_space.planOf(plan.assignment, std::format("Tuned by KVScope for a context of {} tokens", m_tuning.ctx));
        if (plan.uniform) {
            m_tuning.notes.emplace_back(
                m_space.families().empty()
                    ? "This engine gives all layers one format, so the plan is its best uniform choice."
                    : "No mix of layers did better than the best uniform choice, so the plan is that.");
        }
        if (const std::vector raw = shape.rawLayouts(); !raw.empty()) {
            m_tuning.notes.push_back(std::format(
                "While a prompt is being read, {} of the layers also hold its tokens unquantized. That takes up to {} "
                "more for each such token, outside the budget, until the call ends.",
                raw.size(), formatBytes(static_cast<double>(pageBytesOf(raw)) / rawPageTokens)));
        }
        if (m_space.engine().empty()) return;
        const Deployment deployment = deploymentOf(format.name).value();
        m_tuning.flags = deployment.flags;
        m_tuning.notes.append_range(deployment.notes);
    }

    const ModelSetup& m_setup;
    TuneSpace m_space;
    std::optional<Format> m_budgetFormat;
    double m_bytesPerBit = 0;  // what one bit a value adds to a token
    double m_stateBytes = 0;   // a token's share of the recurrent states
    Tuning m_tuning;
};

}  // namespace

void tune(const TuneRequest& asked, Job& job) {
    const CompareRequest& request = asked.request;
    const TuneGoal& goal = asked.goal;
    if (int{goal.bitsPerValue > 0} + int{goal.bytesPerToken > 0} + int{!goal.memoryOf.empty()} > 1)
        throw InputError("There is more than one memory budget. Give one.");
    requireWeightsOf(request);
    std::optional<ScalesFolder> folder;
    if (!asked.scalesFolder.empty()) {
        if (goal.engine.empty() || findEngine(goal.engine) != "vllm")
            throw InputError("Calibrated scales are written for vLLM. Add --engine vllm, or use calibrate.");
        folder.emplace(asked.scalesFolder, request.model, job);
    }
    std::vector<std::string> formats;
    if (!goal.memoryOf.empty()) formats.push_back(cacheNameOf(goal.memoryOf));
    ModelSetup setup(job, request.model, parseLanes(expandHome(request.reference), formats), request.device);
    for (const Format& format : setup.formats()) requireCacheOnly(format, "tune");
    const TokenWindows windows = windowsToTune(asked, setup);
    const WindowSpan search = WindowSpan(windows).first(windows.size() / 2);
    Tuner tuner(goal, setup, static_cast<int>(windows.front().size()), request.formats);

    Model model = setup.loadModel();
    calibrateIfAsked(setup, model, search.front(), job);
    if (folder) {
        calibrate(setup, model, search, job);
        adoptCalibratedScales(model);
    }
    Tuning tuning = std::move(tuner).run({setup, model, job}, search, WindowSpan(windows).subspan(search.size()));
    if (folder) tuning.notes.emplace(tuning.notes.begin(), "These figures hold with the calibrated scales.");
    job.send(tuning);
    if (folder) folder->write(model);
}

}  // namespace kvscope
