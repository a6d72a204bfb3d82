#include "engine/jobs/generate.h"

#include <algorithm>
#include <format>
#include <numeric>

#include "engine/jobs/diffusion_lane.h"
#include "engine/jobs/generate_plan.h"
#include "engine/records/token_text.h"
#include "engine/support/input_error.h"
#include "engine/tokenizer/text_file.h"
#include "engine/tokenizer/tokenizer.h"

namespace kvscope {
namespace {

using TokenLists = std::vector<std::vector<int32_t>>;

struct Script {
    TokenLists prompts;
    TokenLists turns;

    // All that comes before a reply, given the earlier ones of its conversation.
    std::vector<int32_t> before(int prompt, std::span<const Reply> earlier) const {
        std::vector<int32_t> tokens = prompts[prompt];
        for (const Reply& reply : earlier) {
            tokens.insert(tokens.end(), reply.tokens.begin(), reply.tokens.end());
            tokens.insert(tokens.end(), turns[reply.turn].begin(), turns[reply.turn].end());
        }
        return tokens;
    }

    int64_t longestPrompt(int maxTokens) const {
        int64_t tokens = std::ssize(*std::ranges::max_element(prompts, {}, std::ranges::size));
        for (const auto& turn : turns) tokens += maxTokens + std::ssize(turn);
        return tokens;
    }
};

class Generator : private StepObserver {
public:
    Generator(Backend& backend, const Model& model, const PassPlan& plan, const GenerateRequest& request,
              const BeamSearch::Rules& rules, Job& job)
        : m_backend(backend),
          m_request(request),
          m_rules(rules),
          m_job(job),
          m_pass(backend, model, plan),
          m_anyTargets(backend, plan.lanes.size() * plan.logitPositions),
          m_scores(backend, plan.lanes.size() * plan.logitPositions) {
        const size_t prefixBytes = prefixBytesOf(request);
        for (int lane = 0; lane < plan.laneCount(); ++lane) {
            if (model.description().diffusionBlock > 0) {
                m_lanes.push_back(
                    std::make_unique<DiffusionLane>(m_pass.cache(lane), prefixBytes, rules, model.description()));
            } else {
                m_lanes.push_back(std::make_unique<GenerateLane>(m_pass.cache(lane), prefixBytes, rules));
            }
        }
    }

    void run(const Script& script, Generations& result) {
        try {
            const auto prompts = static_cast<int>(script.prompts.size());
            for (int first = 0; first < prompts; first += batchOf(m_request))
                runBatch(script, {first, std::min(prompts, first + batchOf(m_request))}, result.lanes);
        } catch (const Stopped&) {
            result.stopped = true;
            for (const auto& lane : m_lanes) lane->stop();
        }
        result.decodeSeconds = m_decodeSeconds;
        for (int index = 0; index < std::ssize(m_lanes); ++index) {
            result.lanes[index].prefixes = m_lanes[index]->prefixes().counts();
            result.lanes[index].poolBytes = m_pass.cache(index).plan().bytes();
            result.lanes[index].peakBytes = m_pass.cache(index).peakBytes();
        }
    }

private:
    void afterAttention(int /*layer*/, const LayerStep& /*firstLane*/) override { m_job.advance(m_fraction); }

    // Prompts are read one after another, so that each can reuse those before it, and then decode together.
    void runBatch(const Script& script, Range prompts, std::vector<Generation>& results) {
        for (const auto& lane : m_lanes) {
            if (m_request.resets) lane->prefixes().reset();
        }
        const size_t turns = script.turns.size() + 1;
        for (size_t turn = 0; turn < turns; ++turn) {
            const std::string ofTurn = turn > 0 ? std::format(", turn {}", turn) : "";
            for (int prompt = prompts.begin; prompt < prompts.end; ++prompt) {
                int unread = 0;
                for (size_t lane = 0; lane < m_lanes.size(); ++lane) {
                    const auto replies = std::span(results[lane].replies).subspan(prompt * turns, turns);
                    if (turn > 0 && !replies[turn - 1].isWhole()) continue;
                    m_lanes[lane]->admit(script.before(prompt, replies.first(turn)), replies[turn]);
                    unread = std::max(unread, replies[turn].promptTokens - replies[turn].reusedTokens);
                }
                const int most = m_pass.plan().stepTokens;
                runSteps(std::format("Reading prompt {}{}", prompt + 1, ofTurn), divideUp(unread, most),
                         [&](ServingLane& lane) { return lane.promptStep(most); });
            }
            const Stopwatch decoding;
            runSteps("Generating" + ofTurn, m_rules.maxTokens, &ServingLane::decodeStep);
            m_decodeSeconds += decoding.seconds();
        }
    }

    // Until no lane has anything to feed.
    void runSteps(std::string activity, int mostSteps, const std::function<ServingLane::Step(ServingLane&)>& next) {
        m_job.beginActivity(std::move(activity));
        for (int done = 0;; ++done) {
            std::vector<LaneStep> steps;
            std::vector<int> logitRows;
            std::vector<int> counts;
            int end = 0;
            for (const auto& lane : m_lanes) {
                ServingLane::Step step = next(*lane);
                end += static_cast<int>(step.fed.tokens.size());
                for (int row = end - step.logitRows; row < end; ++row) logitRows.push_back(row);
                counts.push_back(step.logitRows);
                steps.push_back(std::move(step.fed));
            }
            if (end == 0) return;
            m_fraction = std::min(1.0, static_cast<double>(done) / mostSteps);
            m_pass.stepApart(steps, *this);
            if (logitRows.empty()) continue;
            const std::vector<Candidates> candidates = candidatesOf(m_pass.logitsOfRows(logitRows));
            size_t first = 0;
            for (size_t lane = 0; lane < m_lanes.size(); first += counts[lane++])
                m_lanes[lane]->choose(std::span(candidates).subspan(first, counts[lane]));
        }
    }

    std::vector<Candidates> candidatesOf(Rows logits) {
        m_backend.score(logits, 1, m_anyTargets.data(), m_scores.data());
        const int wanted = std::min(m_rules.candidatesPerBeam(), logits.width);
        std::vector<Candidates> all;
        for (const TokenScore& score : m_scores.download(0, logits.count)) {
            const Rows row = logits.slice(static_cast<int>(all.size()), 1);
            Candidates& own = all.emplace_back();
            if (std::isnan(score.targetLogProbability)) continue;
            if (wanted > candidateCount) own = likeliestOf(row, wanted, score.candidateLogProbabilities[0]);
            for (size_t rank = own.size(); rank < static_cast<size_t>(wanted); ++rank)
                own.push_back({score.candidates[rank], score.candidateLogProbabilities[rank]});
        }
        return all;
    }

    // For more candidates than the back end finds.
    Candidates likeliestOf(Rows row, int count, float bestLogProbability) {
        std::vector<float> logits(row.width);
        m_backend.download(logits.data(), row.data, logits.size() * sizeof(float));
        std::vector<int32_t> tokens(row.width);
        std::iota(tokens.begin(), tokens.end(), 0);
        std::ranges::partial_sort(tokens, tokens.begin() + count, {},
                                  [&](int32_t token) { return std::pair(-logits[token], token); });
        Candidates candidates;
        for (const int32_t token : std::span(tokens).first(count))
            candidates.push_back({token, logits[token] - logits[tokens.front()] + bestLogProbability});
        return candidates;
    }

    Backend& m_backend;
    const GenerateRequest& m_request;
    BeamSearch::Rules m_rules;
    Job& m_job;
    ForwardPass m_pass;
    std::vector<std::unique_ptr<ServingLane>> m_lanes;
    DeviceArray<int32_t> m_anyTargets;
    DeviceArray<TokenScore> m_scores;
    double m_fraction = 0;
    double m_decodeSeconds = 0;
};

Script encodeScript(const GenerateRequest& request, const Tokenizer& tokenizer, const ModelSetup& setup) {
    const auto encodeAll = [&](const std::vector<std::string>& texts, std::string_view kind) {
        TokenLists lists;
        for (const std::string& text : texts) {
            const std::string name = std::format("{} {}", kind, lists.size() + 1);
            requireUtf8(text, "The text of " + name);
            std::vector<int32_t>& tokens = lists.emplace_back(tokenizer.encode(text));
            if (&texts == &request.turns && tokenizer.startToken()) tokens.erase(tokens.begin());
            if (tokens.empty()) throw InputError("The text of {} has no tokens. Give some with --{}.", name, kind);
            setup.requireKnown(tokens, name);
        }
        return lists;
    };
    return {encodeAll(request.prompts, "prompt"), encodeAll(request.turns, "turn")};
}

Generations unrunGenerations(const GenerateRequest& request, const ModelSetup& setup) {
    Generations result{setup.device().notes, std::vector<Generation>(setup.formats().size())};
    result.device = setup.backend().info().name;
    const auto turns = static_cast<int>(request.turns.size()) + 1;
    for (size_t index = 0; index < result.lanes.size(); ++index) {
        Generation& lane = result.lanes[index];
        lane.format = setup.formats()[index].name;
        for (int reply = 0; reply < std::ssize(request.prompts) * turns; ++reply) {
            lane.replies.emplace_back().prompt = reply / turns;
            lane.replies.back().turn = reply % turns;
        }
    }
    return result;
}

void describeReplies(Generations& result, const Tokenizer& tokenizer, int trainedPositions) {
    int64_t longest = 0;
    for (Generation& lane : result.lanes) {
        for (size_t index = 0; index < lane.replies.size(); ++index) {
            Reply& reply = lane.replies[index];
            const size_t shown = reply.tokens.size() - (reply.ending == Ending::EndToken ? 1 : 0);
            reply.text = tokenizer.decode(std::span(reply.tokens).first(shown));
            for (const int32_t token : reply.tokens) reply.tokenBytes.push_back(tokenizer.bytesOf(token));
            const std::vector<int32_t>& reference = result.lanes.front().replies[index].tokens;
            reply.firstDifference = firstDivergence(reply.tokens, reference);
            longest = std::max<int64_t>(longest, reply.promptTokens + std::ssize(reply.tokens));
        }
    }
    if (longest <= trainedPositions) return;
    result.notes.push_back(
        std::format("The model is made for {} tokens of context, and this run reached {}.", trainedPositions, longest));
}

}  // namespace

Generations generate(const GenerateRequest& request, Job& job) {
    ModelSetup setup(job, request.model, parseLanes(request.reference, request.formats), request.device);
    const Tokenizer tokenizer(setup.tokenizerFile());
    const Script script = encodeScript(request, tokenizer, setup);
    const PassPlan plan = planGeneration(request, script.longestPrompt(request.maxTokens), setup);
    const Model model = setup.loadModel();

    Generations result = unrunGenerations(request, setup);
    const BeamSearch::Rules rules{request.beams, request.maxTokens, model.description().endTokens};
    Generator(setup.backend(), model, plan, request, rules, job).run(script, result);
    describeReplies(result, tokenizer, model.description().trainedPositions);
    return result;
}

}  // namespace kvscope
