#pragma once

#include <cstdint>
#include <vector>

#include "engine/tokenizer/setting.h"
#include "engine/tokenizer/vocabulary.h"

namespace kvscope::tokenizer {

// The model's merges, by the pair of tokens that each joins.
class MergeTable {
public:
    struct Merge {
        int32_t left = noToken;
        int32_t right = noToken;
        int32_t result = noToken;  // noToken if the pair has no merge
        uint32_t rank = 0;
    };

    // From the model's "merges" or, as SentencePiece has it, from its tokens' "scores".
    MergeTable(const Setting& model, const Vocabulary& vocabulary);

    const Merge& find(int32_t left, int32_t right) const { return m_slots[slotOf(left, right)]; }

    // False only if no merge joins a token that ends as `left` does to one that starts as `right` does. The two sides
    // can then be merged apart, which keeps the work local in a model that takes the whole text as one word.
    bool mayJoin(int32_t left, int32_t right) const { return m_seams[seamOf(left, right)]; }

private:
    static constexpr int seamBits = 20;

    struct Ends {
        char32_t first = 0;
        char32_t last = 0;
    };

    static uint64_t hashPair(uint32_t left, uint32_t right) {
        return ((uint64_t{left} << 32) | right) * 0x9E3779B97F4A7C15;  // the high bits are the good ones
    }

    size_t slotOf(int32_t left, int32_t right) const {
        size_t slot = hashPair(left, right) >> (64 - m_slotBits);
        while (m_slots[slot].result != noToken && (m_slots[slot].left != left || m_slots[slot].right != right)) {
            slot = (slot + 1) & (m_slots.size() - 1);
        }
        return slot;
    }

    size_t seamOf(int32_t left, int32_t right) const {
        return hashPair(m_ends[left].last, m_ends[right].first) >> (64 - seamBits);
    }

    int m_slotBits = 0;
    std::vector<Merge> m_slots;  // open addressing
    std::vector<Ends> m_ends;    // by token id
    std::vector<bool> m_seams;   // by the hash of two characters; a collision only costs time
};

}  // namespace kvscope::tokenizer
