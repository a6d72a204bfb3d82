#pragma once

#include <bitset>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/tokenizer/piece.h"
#include "engine/tokenizer/setting.h"
#include "engine/tokenizer/vocabulary.h"

namespace kvscope::tokenizer {

// A token that is cut out of the text before the model sees it.
struct AddedToken {
    int32_t id;
    std::string text;
    bool normalized;  // then `text` is normalized too, and is looked for in the normalized text
    bool singleWord;
    bool takesSpaceBefore;
    bool takesSpaceAfter;
};

using AddedTokens = std::map<int32_t, AddedToken>;  // by id

AddedTokens readAddedTokens(const Setting& list, const Vocabulary& vocabulary, std::span<const Step> normalizers);

// Finds either the normalized tokens or the others: the leftmost first, and of those the longest.
class AddedTokenFinder {
public:
    AddedTokenFinder(const AddedTokens& tokens, bool normalized);

    // Appends the ids of those it finds to `tokens`, and gives the text between them to `sink`, all in text order.
    void split(Piece piece, std::vector<int32_t>& tokens, const PieceSink& sink) const;

private:
    const AddedToken* longestAtStart(std::string_view text) const;

    // A trie over bytes, whose root is node 0.
    std::unordered_map<uint64_t, size_t> m_edges;
    std::vector<const AddedToken*> m_tokenAtNode{nullptr};
    std::bitset<256> m_firstBytes;
};

}  // namespace kvscope::tokenizer
