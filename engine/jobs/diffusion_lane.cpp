#include "engine/jobs/diffusion_lane.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "engine/jobs/page_map.h"

namespace kvscope {
namespace {

// As the authors' code decodes.
struct Unmasking {
    double sureProbability;
    int span;  // a block is unmasked in runs of so many tokens, from the left
};

Unmasking unmaskingOf(const ModelDescription& model) {
    return model.predictsOwnToken ? Unmasking{0.85, model.diffusionBlock}
                                  : Unmasking{0.9, std::min(8, model.diffusionBlock)};
}

}  // namespace

void DiffusionLane::admit(std::vector<int32_t> prompt, Reply& reply) {
    const Sequence sequence = openFor(prompt, reply);
    m_requests.push_back({&reply, sequence, std::move(prompt)});
}

// Only whole blocks are the prompt's call. The rest starts the reply's first block.
ServingLane::Step DiffusionLane::promptStep(int mostTokens) {
    if (m_requests.empty() || !m_requests.back().readsPrompt) return {};
    Request& request = m_requests.back();
    const int done = m_cache.length(request.sequence);
    const int whole = request.reply->promptTokens / m_block * m_block;
    const int count = std::min(mostTokens, whole - done);
    if (count == 0) {
        request.readsPrompt = false;
        keepPrefix(request);
        return {};
    }
    request.logitRows = !m_model.predictsOwnToken && done + count == request.reply->promptTokens ? 1 : 0;
    const Step step{{{{request.sequence, count, whole, false, m_block}},
                     {std::from_range, std::span(request.tokens).subspan(done, count)}},
                    request.logitRows};
    return findRoomFor(step) ? step : Step{};
}

// A step stores the blocks that are whole, or if there are none, drafts all.
ServingLane::Step DiffusionLane::decodeStep() {
    for (;;) {
        const auto isWhole = [&](Request& request) { return !std::ranges::contains(blockOf(request), masked); };
        const bool stores = std::ranges::any_of(m_requests, isWhole);
        Step step;
        for (Request& request : m_requests) {
            if (stores && !isWhole(request)) continue;
            request.drafts = !stores;
            request.logitRows = stores && m_model.predictsOwnToken ? 0 : m_block;
            step.logitRows += request.logitRows;
            for (const int32_t token : blockOf(request))
                step.fed.tokens.push_back(token == masked ? m_model.maskToken : token);
            if (stores) step.fed.feeds.push_back({request.sequence, m_block, 0, false, m_block});
            if (!stores) step.fed.drafts.push_back({request.sequence, m_cache.length(request.sequence)});
        }
        if (findRoomFor(step)) return step;
    }
}

void DiffusionLane::choose(std::span<const Candidates> candidates) {
    for (Request& request : m_requests) {
        const auto rows = candidates.first(std::exchange(request.logitRows, 0));
        candidates = candidates.subspan(rows.size());
        if (rows.empty()) continue;
        if (std::ranges::any_of(rows, &Candidates::empty)) {
            end(request, Ending::NotFinite);
            continue;
        }
        request.drafts ? unmask(request, rows) : request.tokens.push_back(rows.back().front().token);
        const std::span<const int32_t> reply = replyOf(request);
        const bool endsItself = !reply.empty() && m_rules.ends(reply);
        if (!endsItself && std::ssize(reply) < m_rules.maxTokens) continue;
        keepPrefix(request);
        end(request, endsItself ? Ending::EndToken : Ending::MaxTokens);
    }
    std::erase_if(m_requests, std::mem_fn(&Request::ended));
}

void DiffusionLane::stop() {
    for (Request& request : m_requests) end(request, Ending::Stopped);
    m_requests.clear();
}

void DiffusionLane::refuseNewest(std::string refusal) {
    end(m_requests.back(), Ending::PoolFull, std::move(refusal));
    m_requests.pop_back();
}

// The first block that is not stored yet.
std::span<int32_t> DiffusionLane::blockOf(Request& request) const {
    const int first = m_cache.length(request.sequence);
    request.tokens.resize(first + m_block, masked);
    return std::span(request.tokens).subspan(first);
}

void DiffusionLane::unmask(Request& request, std::span<const Candidates> rows) const {
    const auto [sureProbability, span] = unmaskingOf(m_model);
    const std::span<int32_t> block = blockOf(request);
    const auto first = static_cast<int>(std::ranges::find(block, masked) - block.begin());
    const std::vector open(std::from_range, std::views::iota(first, roundUp(first + 1, span)) |
                                                std::views::filter([&](int place) { return block[place] == masked; }));
    const auto bestAt = [&](int place) { return rows[place - (m_model.predictsOwnToken ? 0 : 1)].front(); };
    const int surest = std::ranges::max(open, {}, [&](int place) { return bestAt(place).logProbability; });
    for (const int place : open) {
        if (place == surest || std::exp(bestAt(place).logProbability) > sureProbability)
            block[place] = bestAt(place).token;
    }
}

// Up to the first mask, end token or limit.
std::span<const int32_t> DiffusionLane::replyOf(const Request& request) const {
    const auto made = std::span(request.tokens).subspan(request.reply->promptTokens);
    size_t count = 0;
    while (count < std::min<size_t>(made.size(), m_rules.maxTokens) && made[count] != masked) {
        if (m_rules.ends(made.first(++count))) break;
    }
    return made.first(count);
}

void DiffusionLane::keepPrefix(const Request& request) {
    m_prefixes.store(request.sequence, std::span(request.tokens).first(m_cache.length(request.sequence)));
}

void DiffusionLane::end(Request& request, Ending ending, std::string refusal) {
    Reply& reply = *request.reply;
    reply.tokens.assign_range(replyOf(request));
    reply.ending = ending;
    reply.refusal = std::move(refusal);
    reply.pages = pageMapOf(m_cache);
    reply.codedTokens = m_cache.quantizedTokens(request.sequence);
    m_cache.release(request.sequence);
    request.ended = true;
}

}  // namespace kvscope
