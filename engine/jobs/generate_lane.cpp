#include "engine/jobs/generate_lane.h"

#include <algorithm>

#include "engine/jobs/page_map.h"

namespace kvscope {

Sequence ServingLane::openFor(std::span<const int32_t> prompt, Reply& reply) {
    const Sequence sequence = m_prefixes.fetch(prompt);
    reply.promptTokens = static_cast<int>(prompt.size());
    reply.reusedTokens = m_cache.length(sequence);
    return sequence;
}

bool ServingLane::findRoomFor(const Step& step) {
    try {
        m_prefixes.makingRoom([&] { m_cache.requireRoomFor(step.fed.feeds); });
        return true;
    } catch (const CacheFull& full) {
        refuseNewest(full.what());
        return false;
    }
}

void GenerateLane::admit(std::vector<int32_t> prompt, Reply& reply) {
    const Sequence sequence = openFor(prompt, reply);
    m_requests.push_back({&reply, std::move(prompt), BeamSearch(m_rules), {sequence}});
}

GenerateLane::Step GenerateLane::promptStep(int mostTokens) {
    if (m_requests.empty() || !m_requests.back().readsPrompt()) return {};
    const Request& request = m_requests.back();
    const Sequence sequence = request.sequences.front();
    const auto left = std::span(request.prompt).subspan(m_cache.length(sequence));
    const int count = std::min(mostTokens, static_cast<int>(left.size()));
    const Step step{{{{sequence, count, request.reply->promptTokens}}, {left.begin(), left.begin() + count}},
                    count == std::ssize(left) ? 1 : 0};
    return findRoomFor(step) ? step : Step{};
}

GenerateLane::Step GenerateLane::decodeStep() {
    for (;;) {
        Step step;
        for (const Request& request : m_requests) {
            for (const Sequence sequence : request.sequences) step.fed.feeds.push_back({sequence, 1});
            for (const BeamSearch::Beam& beam : request.search.beams()) step.fed.tokens.push_back(beam.tokens.back());
        }
        step.logitRows = static_cast<int>(step.fed.tokens.size());
        if (findRoomFor(step)) return step;
    }
}

void GenerateLane::choose(std::span<const Candidates> candidates) {
    // The rows are those of the newest request alone, or of all.
    for (auto request = m_requests.rbegin(); !candidates.empty(); ++request) {
        const size_t beams = request->sequences.size();
        advance(*request, candidates.last(beams));
        candidates = candidates.first(candidates.size() - beams);
    }
    std::erase_if(m_requests, [](const Request& request) { return request.sequences.empty(); });
}

void GenerateLane::stop() {
    for (Request& request : m_requests) cutShort(request, Ending::Stopped);
    m_requests.clear();
}

void GenerateLane::refuseNewest(std::string refusal) {
    cutShort(m_requests.back(), Ending::PoolFull, std::move(refusal));
    m_requests.pop_back();
}

void GenerateLane::advance(Request& request, std::span<const Candidates> candidates) {
    if (std::ranges::any_of(candidates, &Candidates::empty)) return cutShort(request, Ending::NotFinite);
    if (request.readsPrompt()) m_prefixes.store(request.sequences.front(), request.prompt);
    const std::vector<int> parents = request.search.advance(candidates);
    if (parents.empty()) return finish(request);
    try {
        request.sequences = m_prefixes.makingRoom([&] { return m_cache.reorder(request.sequences, parents); });
    } catch (const CacheFull& full) {
        cutShort(request, Ending::PoolFull, full.what());
    }
}

// The winner's own sequence is gone if it ended early, so the beam that is most like it serves the next turn.
void GenerateLane::finish(Request& request) {
    Reply& reply = *request.reply;
    reply.tokens = request.search.winner().tokens;
    reply.pages = pageMapOf(m_cache);
    reply.ending = m_rules.ends(reply.tokens) ? Ending::EndToken : Ending::MaxTokens;
    const std::vector<BeamSearch::Beam>& beams = request.search.beams();
    const auto nearest = std::ranges::max_element(
        beams, {}, [&](const BeamSearch::Beam& beam) { return commonPrefix(beam.tokens, reply.tokens); });
    std::vector<int32_t> held = request.prompt;
    held.insert(held.end(), nearest->tokens.begin(), nearest->tokens.end());
    m_prefixes.store(request.sequences[nearest - beams.begin()], held);
    close(request);
}

void GenerateLane::cutShort(Request& request, Ending ending, std::string refusal) {
    request.reply->tokens = request.search.beams().front().tokens;
    request.reply->ending = ending;
    request.reply->pages = pageMapOf(m_cache);
    request.reply->refusal = std::move(refusal);
    close(request);
}

void GenerateLane::close(Request& request) {
    request.reply->codedTokens = m_cache.quantizedTokens(request.sequences.front());
    for (const Sequence sequence : request.sequences) m_cache.release(sequence);
    request.sequences.clear();
}

}  // namespace kvscope
