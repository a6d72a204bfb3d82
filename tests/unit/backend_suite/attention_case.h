#pragma once

#include "tests/unit/backend_suite/reference_cache.h"

namespace kvscope::testing {

struct AttentionShape {
    int kvHeads;
    int group;  // query heads of each
    int headDim;
    int pageTokens;
    int window;
    int rows;                  // of each sequence
    std::vector<int> lengths;  // of the sequences
    int rowStep = 1;           // positions from one row to the next; the last row is at the sequence's end
};

// Sequences of random tokens in shuffled pages, and queries for them. Slots that no sequence fills hold NaNs.
class AttentionCase {
public:
    AttentionCase(const std::string& format, AttentionShape shape, std::mt19937& engine);

    std::vector<int32_t> slotsOf(int sequence) const;
    bool sees(int row, int position) const;

    Table attendOn(Backend& backend, Scalar queryType, Scalar outputType) const;
    // In f64, on the dequantized cache.
    Table expected();

    ReferenceCache cache;
    Table queries;  // exact in bf16

private:
    void attendHead(int row, int head, const SideTables& tokens, Table& out) const;

    AttentionShape m_shape;
    int m_tableStride;
    std::vector<int32_t> m_blockTables;
    std::vector<int32_t> m_lastVisible;
};

}  // namespace kvscope::testing
