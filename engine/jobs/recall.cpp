#include "engine/jobs/recall.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "engine/forward/forward_pass.h"
#include "engine/jobs/follow_ups.h"
#include "engine/jobs/haystack.h"
#include "engine/jobs/model_setup.h"
#include "engine/support/input_error.h"
#include "engine/support/resources.h"

namespace kvscope {
namespace {

std::vector<int> recallContextsFor(const RecallSizes& sizes, const ModelSetup& setup) {
    std::vector<int> contexts = sizes.contexts;
    if (std::ssize(contexts) > mostRecallContexts)
        throw InputError("The probe takes at most {} contexts. Give fewer.", mostRecallContexts);
    if (contexts.empty()) {
        const int trained = std::max(setup.description().trainedPositions, smallestRecallCtx);
        const bool isGpu = setup.backend().info().copiesWeights;
        for (const int ctx : isGpu ? std::array{2048, 8192, 32768} : std::array{512, 1024, 2048})
            contexts.push_back(std::min(ctx, trained));
    }
    std::ranges::sort(contexts);
    contexts.erase(std::ranges::unique(contexts).begin(), contexts.end());
    return contexts;
}

// Reads one haystack in all lanes. The true tokens are fed back, so an answer whose every token is the likeliest is
// the one that greedy decoding would give.
class HaystackReader : private StepObserver {
public:
    HaystackReader(Backend& backend, const Model& model, const PassPlan& plan)
        : m_backend(backend),
          m_pass(backend, model, plan),
          m_scores(backend, plan.lanes.size() * plan.logitPositions) {}

    // Adds to the cell of each depth. `advance` hears the tokens that are done.
    void read(const Haystack& haystack, std::span<RecallCell> cells, const std::function<void(int)>& advance) {
        const PassPlan& plan = m_pass.plan();
        const std::span<const int32_t> tokens = haystack.tokens;
        const DeviceArray<int32_t> targets(m_backend, tokens);
        const Sequence sequence = m_pass.restart();
        std::vector<std::vector<TokenScore>> scores(plan.laneCount());  // from the prompt's end
        const auto last = static_cast<int>(tokens.size()) - 1;
        for (int done = 0; done < last; done += plan.stepTokens) {
            m_beat = [&, done] { advance(done); };
            const int count = std::min(plan.stepTokens, last - done);
            const int firstOutput = std::clamp(haystack.promptEnd - done, 0, count);
            m_pass.step({{Feed{sequence, count, haystack.promptEnd, true}},
                         tokens.subspan(done, count) | std::ranges::to<std::vector>()},
                        firstOutput, *this);
            for (int first = firstOutput; first < count; first += plan.logitPositions) {
                const int rows = std::min(plan.logitPositions, count - first);
                m_backend.score(m_pass.logits(first, rows), plan.laneCount(), targets.data() + done + first + 1,
                                m_scores.data());
                for (size_t lane = 0; lane < scores.size(); ++lane)
                    scores[lane].append_range(m_scores.download(lane * rows, rows));
            }
        }
        for (auto&& [cell, answer] : std::views::zip(cells, haystack.answers)) {
            ++cell.asked;
            for (auto&& [lane, own] : std::views::zip(cell.lanes, scores)) {
                bool exact = true;
                for (int position = answer.begin; position < answer.end; ++position) {
                    const TokenScore& score = own[position - 1 - haystack.promptEnd];
                    exact &= score.candidates[0] == tokens[position] && std::isfinite(score.targetLogProbability);
                    lane.logProbability += score.targetLogProbability;
                }
                lane.recalled += exact ? 1 : 0;
            }
        }
    }

private:
    void afterAttention(int /*layer*/, const LayerStep& /*firstLane*/) override { m_beat(); }

    Backend& m_backend;
    ForwardPass m_pass;
    DeviceArray<TokenScore> m_scores;
    std::function<void()> m_beat;
};

}  // namespace

void followUp(const RecallRequest& request, Job& job) {
    requireModelOf(request.run);
    const CompareRequest run = repeatable(request.run);
    ModelSetup setup(job, run.model, parseLanes(run.reference, run.formats), run.device);
    if (setup.description().diffusionBlock > 0)
        throw InputError(
            "The recall probe reads answers token by token, which a block-diffusion model does not. Use generate.");
    const std::vector<int> contexts = recallContextsFor(request.sizes, setup);
    const auto planFor = [&](int ctx) { return setup.plan({.longestSequence = ctx, .longestPrompt = ctx}); };
    setup.requireRoomFor(planFor(contexts.back()), 0, "Use shorter contexts for the probe, or fewer formats.");
    const Tokenizer tokenizer(setup.tokenizerFile());
    const std::vector<int32_t> filler = tokenizer.encodeBare(resources::defaultText());
    const Haystack shortest = buildHaystack(tokenizer, filler, contexts.front(), 0);
    Model model = setup.loadModel();
    calibrateAsIn(request.run, shortest.tokens, setup, model, job);

    job.beginActivity("Probing recall");
    const double total = request.sizes.trials * std::reduce(contexts.begin(), contexts.end(), 0.0);
    double done = 0;
    Recall recall;
    for (const int ctx : contexts) {
        for (const int percent : recallDepthPercents)
            recall.cells.push_back({ctx, percent, 0, std::vector<LaneRecall>(setup.formats().size())});
        HaystackReader reader(setup.backend(), model, planFor(ctx));
        for (int trial = 0; trial < request.sizes.trials; ++trial, done += ctx) {
            const Haystack haystack = buildHaystack(tokenizer, filler, ctx, trial);
            setup.requireKnown(haystack.tokens, "the probe");
            reader.read(haystack, std::span(recall.cells).last(recallDepthPercents.size()),
                        [&](int tokens) { job.advance((done + tokens) / total); });
        }
        if (const int trained = setup.description().trainedPositions; ctx > trained && recall.notes.empty())
            recall.notes.push_back(std::format("The model is made for {} tokens of context.", trained));
        // What is done stays if the rest is stopped.
        job.send(recall);
    }
}

}  // namespace kvscope
