#include "engine/jobs/window_step.h"

#include <algorithm>
#include <format>

#include "engine/jobs/corpus.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

int tokensOfStep(const ForwardPass& pass, const Feed& rest, int done, bool scores, int chunk) {
    const int most = pass.stepTokensOf(rest);
    const bool isDiffusion = rest.block > 1;
    if (done < rest.promptEnd) return isDiffusion || chunk > 0 ? std::min(most, rest.promptEnd - done) : most;
    const int fitting =
        isDiffusion && scores ? pass.plan().stepTokens / (1 + draftsPerBlock) / rest.block * rest.block : most;
    return std::min({most, fitting, chunk > 0 ? roundUp(chunk, rest.block) : most});
}

}  // namespace

WindowStep::WindowStep(ForwardPass& pass, Sequence sequence, std::span<const int32_t> window, bool scores, int chunk)
    : m_pass(pass) {
    const auto ctx = static_cast<int>(window.size());
    const int done = pass.cache(0).length(sequence);
    Feed feed = windowFeed(sequence, ctx - done, ctx, pass.model().diffusionBlock);
    feed.tokens = tokensOfStep(pass, feed, done, scores, chunk);
    m_positions = {done, done + feed.tokens};
    m_fed = {{feed}, {std::from_range, window.subspan(done, feed.tokens)}};
    m_firstOutput = feed.tokens;
    if (!scores) return;
    const int shift = pass.model().predictsOwnToken ? 1 : 0;
    m_scored = {std::max(done - shift, firstScored(ctx)), std::min(m_positions.end - shift, ctx - 1)};
    if (m_scored.size() == 0) return;
    if (feed.block > 1) addDrafts(sequence, window);
    m_firstOutput = feed.block > 1 ? std::min(feed.tokens, std::ranges::min(m_scoredRows)) : m_scored.begin - done;
}

void WindowStep::addDrafts(Sequence sequence, std::span<const int32_t> window) {
    const ModelDescription& model = m_pass.model();
    const int block = model.diffusionBlock;
    const int part = block / draftsPerBlock;
    // Where each position predicts the next, a block's first token comes from the block before, and is never masked.
    const int shift = model.predictsOwnToken ? 0 : 1;
    for (int first = m_positions.begin; first < m_positions.end; first += block) {
        for (int stage = 0; stage < draftsPerBlock; ++stage) {
            const int known = std::max(shift, stage * part);
            m_fed.drafts.push_back({sequence, first});
            m_fed.tokens.append_range(window.subspan(first, known));
            m_fed.tokens.insert(m_fed.tokens.end(), block - known, model.maskToken);
        }
    }
    for (int position = m_scored.begin; position < m_scored.end; ++position) {
        const int token = position + 1 - m_positions.begin;
        const int draft = token / part;
        const bool isFromCleanRow = token % block < shift;
        m_scoredRows.push_back((isFromCleanRow ? token : m_positions.size() + draft * block + token % block) - shift);
    }
}

void WindowStep::seeLogits(const std::function<void(Rows, Range)>& see, const std::function<void()>& beforeEach) {
    const int most = m_pass.plan().logitPositions;
    for (int first = m_scored.begin; first < m_scored.end; first += most) {
        const Range positions{first, std::min(m_scored.end, first + most)};
        if (beforeEach) beforeEach();
        see(m_scoredRows.empty()
                ? m_pass.logits(first - m_positions.begin, positions.size())
                : m_pass.logitsOfTokens(std::span(m_scoredRows).subspan(first - m_scored.begin, positions.size())),
            positions);
    }
}

void requireWholeBlocks(const ModelDescription& model, int ctx) {
    const int pair = 2 * model.diffusionBlock;
    if (pair == 0 || ctx % pair == 0) return;
    throw InputError("The model generates blocks of {} tokens, so the context must be a multiple of {}. Use --ctx {}.",
                     model.diffusionBlock, pair, roundUp(ctx, pair));
}

std::string diffusionNote(const ModelDescription& model) {
    return std::format(
        "This is a diffusion model with blocks of {} tokens. Each token is scored where it is masked, as its block is "
        "unmasked from the left in {} stages over the cache.",
        model.diffusionBlock, draftsPerBlock);
}

}  // namespace kvscope
