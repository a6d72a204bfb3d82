#include "engine/tokenizer/added_tokens.h"

#include <format>
#include <utility>

#include "engine/tokenizer/pattern.h"
#include "engine/tokenizer/utf8.h"

namespace kvscope::tokenizer {
namespace {

// Bounds the work at each byte of the text.
constexpr size_t longestTokenBytes = 1024;

uint64_t edge(size_t node, char byte) {
    return (node << 8) | static_cast<unsigned char>(byte);
}

bool touchesWord(std::string_view before, std::string_view after) {
    static const Pattern word = Pattern::regex(std::format("[{}]", wordCharacters));
    return (!before.empty() && word.occursIn(before.substr(before.size() - lastCharacter(before).bytes))) ||
           (!after.empty() && word.occursIn(after.substr(0, firstCharacter(after).bytes)));
}

}  // namespace

AddedTokens readAddedTokens(const Setting& list, const Vocabulary& vocabulary, std::span<const Step> normalizers) {
    AddedTokens tokens;
    if (!list.isSet()) return tokens;
    std::string normalizedText;
    const PieceSink normalize = chain(normalizers, [&](Piece piece) { normalizedText = piece.text; });
    std::unordered_map<std::string, int32_t> newIds;
    for (const Setting& entry : list.elements()) {
        const Setting content = entry["content"];
        if (content.text().empty()) continue;
        // The library numbers new tokens from the end of the vocabulary, whatever ids the file gives them.
        int32_t id = vocabulary.find(content.text());
        if (id == noToken) {
            id = newIds.emplace(content.text(), vocabulary.size() + static_cast<int32_t>(newIds.size())).first->second;
        }
        AddedToken token{.id = id,
                         .text = content.text(),
                         .normalized = entry["normalized"].flag(),
                         .singleWord = entry["single_word"].flag(),
                         .takesSpaceBefore = entry["lstrip"].flag(),
                         .takesSpaceAfter = entry["rstrip"].flag()};
        if (token.normalized) {
            normalize({token.text});
            token.text = std::exchange(normalizedText, {});
        }
        if (token.text.empty()) content.refuseAsMalformed("is empty once normalized");
        if (token.text.size() > longestTokenBytes) {
            content.refuseAsUnimplemented(std::format("a token of more than {} bytes", longestTokenBytes));
        }
        tokens.insert_or_assign(id, std::move(token));
    }
    return tokens;
}

AddedTokenFinder::AddedTokenFinder(const AddedTokens& tokens, bool normalized) {
    for (const auto& [id, token] : tokens) {
        if (token.normalized != normalized) continue;
        m_firstBytes.set(static_cast<unsigned char>(token.text.front()));
        size_t node = 0;
        for (const char byte : token.text) node = m_edges.emplace(edge(node, byte), m_edges.size() + 1).first->second;
        m_tokenAtNode.resize(m_edges.size() + 1);
        m_tokenAtNode[node] = &token;
    }
}

const AddedToken* AddedTokenFinder::longestAtStart(std::string_view text) const {
    if (!m_firstBytes[static_cast<unsigned char>(text.front())]) return nullptr;
    const AddedToken* longest = nullptr;
    size_t node = 0;
    for (const char byte : text) {
        const auto next = m_edges.find(edge(node, byte));
        if (next == m_edges.end()) break;
        node = next->second;
        if (m_tokenAtNode[node] != nullptr) longest = m_tokenAtNode[node];
    }
    return longest;
}

void AddedTokenFinder::split(Piece piece, std::vector<int32_t>& tokens, const PieceSink& sink) const {
    const std::string_view text = piece.text;
    size_t done = 0;
    size_t spaceEnd = 0;  // of the last run of space that a token took, so that no run is read twice
    for (size_t position = 0; position < text.size();) {
        const AddedToken* token = longestAtStart(text.substr(position));
        if (token == nullptr) {
            ++position;
            continue;
        }
        // The search goes on after the token itself, even within space that the token takes.
        size_t begin = std::exchange(position, position + token->text.size());
        size_t end = position;
        if (token->singleWord && touchesWord(text.substr(0, begin), text.substr(end))) continue;
        if (token->takesSpaceBefore) {
            begin = begin < done ? done : begin - trailingSpaceBytes(text.substr(done, begin - done));
        }
        if (token->takesSpaceAfter) {
            if (end > spaceEnd) spaceEnd = end + leadingSpaceBytes(text.substr(end));
            end = spaceEnd;
        }
        if (done < begin) sink(piece.slice(done, begin));
        if (begin < end) tokens.push_back(token->id);
        done = end;
    }
    sink(piece.slice(done, text.size()));
}

}  // namespace kvscope::tokenizer
