#include "engine/jobs/generate_plan.h"

#include <algorithm>

#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

// Slots are 32-bit numbers.
constexpr int64_t mostPoolTokens = 1 << 30;

constexpr std::string_view advice = "Use a smaller --max-tokens, --batch or --beams, shorter prompts or fewer formats.";

// A reply's prefix replaces the one that it extends, unless another beam has won. One more is on its way in.
int64_t mostPrefixes(const GenerateRequest& request) {
    if (prefixBytesOf(request) == 0) return 0;
    const int64_t conversations = request.resets ? 1 : std::ssize(request.prompts);
    return conversations * (request.beams > 1 ? std::ssize(request.turns) + 1 : 1) + 1;
}

CachePlan withPrefixes(const CachePlan& plan, const GenerateRequest& request) {
    CacheDemand demand = plan.demand;
    const size_t sequenceBytes =
        pageBytesOf(plan.shape.codeLayouts()) * (plan.codePages / demand.sequences) + plan.shape.stateBytes();
    const size_t affordable = prefixBytesOf(request) / sequenceBytes + 2;
    demand.sequences += static_cast<int>(std::min<size_t>(mostPrefixes(request), affordable));
    return planCache(plan.shape, demand);
}

// Codes, raw tokens and states keep their proportion.
void limitPool(CachePlan& plan, size_t bytes, const std::string& format) {
    if (plan.bytes() <= bytes) return;
    const size_t codePage = pageBytesOf(plan.shape.codeLayouts());
    const size_t rawPage = pageBytesOf(plan.shape.rawLayouts());
    const double kept = static_cast<double>(bytes) / static_cast<double>(plan.bytes());
    if (plan.states > 0) plan.states = std::max(1, static_cast<int>(kept * plan.states));
    const size_t fixed = plan.shape.sharedScaleBytes() + plan.shape.stateBytes() * plan.states;
    if (bytes < codePage + rawPage + fixed) {
        throw InputError("A pool of {} has no room for one page of {}, which takes {}. Use a larger --pool.",
                         formatBytes(static_cast<double>(bytes)), format,
                         formatBytes(static_cast<double>(codePage + rawPage + fixed)));
    }
    if (plan.bytes() <= bytes) return;
    const size_t room = bytes - fixed;
    const double share = static_cast<double>(room) / static_cast<double>(plan.bytes() - fixed);
    const size_t mostCodePages = (room - rawPage) / codePage;
    const auto wanted = rawPage == 0 ? mostCodePages : static_cast<size_t>(share * plan.codePages);
    plan.codePages = static_cast<int>(std::clamp<size_t>(wanted, 1, mostCodePages));
    if (rawPage > 0) plan.rawPages = static_cast<int>((room - plan.codePages * codePage) / rawPage);
}

}  // namespace

int batchOf(const GenerateRequest& request) {
    return request.resets ? 1 : std::min(request.batch, static_cast<int>(request.prompts.size()));
}

size_t prefixBytesOf(const GenerateRequest& request) {
    const bool anyCanHit = !request.turns.empty() || (request.prompts.size() > 1 && !request.resets);
    return anyCanHit || request.keepsPrefixes ? request.prefixBytes.value_or(INT64_MAX) : 0;
}

PassPlan planGeneration(const GenerateRequest& request, int64_t longestPrompt, ModelSetup& setup) {
    const int block = std::max(1, setup.description().diffusionBlock);
    if (block > 1 && request.beams > 1)
        throw InputError("A block-diffusion model has no beam search. Leave out --beams.");
    const int beams = batchOf(request) * request.beams;
    const int64_t longest = longestPrompt + request.maxTokens;
    const int64_t sequences = beams + mostPrefixes(request);
    if (longest > mostPoolTokens / sequences) {
        throw InputError("{} sequences of {} tokens are more than the limit of {} tokens in a pool. {}", sequences,
                         longest, mostPoolTokens, advice);
    }
    CacheDemand demand{beams, static_cast<int>(longest), static_cast<int>(longestPrompt)};
    PassPlan plan = setup.plan(demand);
    demand.stepTokens = std::max(plan.stepTokens, beams * block);
    for (const CachePlan& lane : plan.lanes) {
        const int least = leastFirstStep(lane.shape, demand.longestPrompt, prefixBytesOf(request) > 0);
        demand.stepTokens = std::max(demand.stepTokens, least);
    }
    plan = setup.plan(demand);
    plan.logitPositions = beams * block;
    for (size_t lane = 0; lane < plan.lanes.size(); ++lane) {
        plan.lanes[lane] = withPrefixes(plan.lanes[lane], request);
        if (request.poolBytes) limitPool(plan.lanes[lane], *request.poolBytes, setup.formats()[lane].name);
    }
    setup.requireRoomFor(plan, 0, std::string(advice));
    return plan;
}

}  // namespace kvscope
