#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/tokenizer/merge_table.h"
#include "engine/tokenizer/setting.h"
#include "engine/tokenizer/vocabulary.h"

namespace kvscope::tokenizer {

// The "model" of tokenizer.json.
class BpeModel {
public:
    explicit BpeModel(const Setting& model);

    const Vocabulary& vocabulary() const { return m_vocabulary; }

private:
    friend class BpeEncoder;

    Vocabulary m_vocabulary;
    MergeTable m_merges;
    std::array<int32_t, 256> m_byteTokens{};   // <0x00> to <0xFF>; all noToken without byte fallback
    std::optional<std::string> m_unknownText;  // without it, unknown characters are dropped
    int32_t m_unknownToken = noToken;
    bool m_fusesUnknown;
    bool m_prefersWholeWords;
    // llama.cpp takes a run of line breaks whole if it can, and does not merge across a character that it drops.
    bool m_followsLlamaCpp;
};

// Appends the tokens of one word after another to a list, reusing its working memory.
class BpeEncoder {
public:
    BpeEncoder(const BpeModel& model, std::vector<int32_t>& tokens) : m_model(model), m_tokens(tokens) {}

    void encode(std::string_view word);

private:
    static constexpr int32_t nowhere = -1;

    struct Symbol {
        int32_t token;  // noToken once merged into its left neighbour
        int32_t previous;
        int32_t next;
    };

    struct Candidate {
        uint64_t order;  // the merge's rank, then the position of its left symbol
        int32_t result;

        bool operator<(const Candidate& other) const { return order > other.order; }  // the heap's top comes first
    };

    bool pushBytes(std::string_view character);
    void push(int32_t token);
    void offerMerge(int32_t position);
    void mergeAndFlush();

    const BpeModel& m_model;
    std::vector<int32_t>& m_tokens;
    std::vector<Symbol> m_symbols;
    std::vector<Candidate> m_candidates;  // a heap
};

}  // namespace kvscope::tokenizer
