#include "engine/jobs/generate.h"

#include <algorithm>

#include "engine/forward/forward_pass.h"
#include "engine/jobs/model_setup.h"
#include "engine/support/input_error.h"
#include "engine/tokenizer/text_file.h"
#include "engine/tokenizer/tokenizer.h"

namespace kvscope {
namespace {

bool endsText(const ModelDescription& model, const std::vector<int32_t>& tokens) {
    return !tokens.empty() && std::ranges::count(model.endTokens, tokens.back()) > 0;
}

class Generator : private StepObserver {
public:
    Generator(Backend& backend, const Model& model, const PassPlan& plan, Job& job)
        : m_backend(backend),
          m_model(model.description()),
          m_job(job),
          m_pass(backend, model, plan),
          m_sequence(m_pass.restart()),
          m_anyTarget(backend, 1),
          m_scores(backend, plan.lanes.size()) {}

    void run(std::span<const int32_t> prompt, int maxTokens, std::vector<Generation>& lanes) {
        int lastRow = readPrompt(prompt);
        m_job.beginActivity("Generating");
        std::vector<int32_t> next(lanes.size());
        for (int made = 1; choose(lastRow, lanes, next) && made < maxTokens; ++made) {
            m_fraction = static_cast<double>(made) / maxTokens;
            std::vector<LaneStep> steps;
            for (const int32_t token : next) steps.push_back({{{m_sequence, 1}}, {token}});
            m_pass.stepApart(steps, *this);
            lastRow = 0;
        }
    }

private:
    void afterAttention(int /*layer*/, const LayerStep& /*firstLane*/) override { m_job.advance(m_fraction); }

    // Returns the last token's place in its step.
    int readPrompt(std::span<const int32_t> prompt) {
        m_job.beginActivity("Reading the prompt");
        int count = 0;
        for (auto left = prompt; !left.empty(); left = left.subspan(count)) {
            m_fraction = m_pass.cache(0).length(m_sequence) / static_cast<double>(prompt.size());
            count = std::min(m_pass.plan().stepTokens, static_cast<int>(left.size()));
            m_pass.step({{{m_sequence, count, static_cast<int>(prompt.size())}}, {left.begin(), left.begin() + count}},
                        count == std::ssize(left) ? count - 1 : count, *this);
        }
        return count - 1;
    }

    // Returns whether any lane goes on. One that has ended keeps step by repeating its last token.
    bool choose(int row, std::vector<Generation>& lanes, std::vector<int32_t>& next) {
        m_backend.score(m_pass.logits(row, 1), static_cast<int>(lanes.size()), m_anyTarget.data(), m_scores.data());
        const std::vector<TokenScore> scores = m_scores.download(0, lanes.size());
        bool anyGoesOn = false;
        for (size_t index = 0; index < lanes.size(); ++index) {
            Generation& lane = lanes[index];
            if (lane.failed || endsText(m_model, lane.tokens)) continue;
            lane.failed = std::isnan(scores[index].targetLogProbability);
            if (lane.failed) continue;
            next[index] = lane.tokens.emplace_back(scores[index].candidates[0]);
            anyGoesOn = anyGoesOn || !endsText(m_model, lane.tokens);
        }
        return anyGoesOn;
    }

    Backend& m_backend;
    const ModelDescription& m_model;
    Job& m_job;
    ForwardPass m_pass;
    Sequence m_sequence;
    DeviceArray<int32_t> m_anyTarget;
    DeviceArray<TokenScore> m_scores;
    double m_fraction = 0;
};

}  // namespace

Generations generate(const GenerateRequest& request, Job& job) {
    requireUtf8(request.prompt, "The prompt");
    ModelSetup setup(job, request.model, parseLanes(request.reference, request.formats), request.device);
    const Tokenizer tokenizer(setup.tokenizerFile());
    const std::vector<int32_t> prompt = tokenizer.encode(request.prompt);
    if (prompt.empty()) throw InputError("The prompt has no tokens. Give some text with --prompt.");
    setup.requireKnown(prompt, "the prompt");
    const auto promptTokens = static_cast<int>(prompt.size());
    PassPlan plan = setup.plan({.longestSequence = promptTokens + request.maxTokens, .longestPrompt = promptTokens});
    plan.logitPositions = 1;
    setup.requireRoomFor(plan, 0, "Use a smaller --max-tokens, a shorter prompt or fewer formats.");
    const Model model = setup.loadModel();

    Generations result{setup.device().notes, std::vector<Generation>(setup.formats().size())};
    Generator(setup.backend(), model, plan, job).run(prompt, request.maxTokens, result.lanes);
    for (size_t index = 0; index < result.lanes.size(); ++index) {
        Generation& lane = result.lanes[index];
        lane.format = setup.formats()[index].name;
        const size_t shown = lane.tokens.size() - (endsText(model.description(), lane.tokens) ? 1 : 0);
        lane.text = tokenizer.decode(std::span(lane.tokens).first(shown));
        const std::vector<int32_t>& reference = result.lanes.front().tokens;
        if (lane.tokens != reference) {
            lane.firstDifference = std::ranges::mismatch(lane.tokens, reference).in1 - lane.tokens.begin();
        }
    }
    return result;
}

}  // namespace kvscope
