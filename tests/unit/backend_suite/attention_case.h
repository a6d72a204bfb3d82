#pragma once

#include <climits>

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
    CacheOptions options = {};
    int block = 1;      // a row sees to the end of its block of this many positions
    int begin = 0;      // no row sees a token before this
    int end = INT_MAX;  // nor this one or a later one
    double valueMean = 0;
};

struct Attended {
    Table output;
    Table logWeights;  // from a back end, only with F32 output
};

// Sequences of random tokens in shuffled pages, and queries for them. Slots that no sequence fills hold NaNs, and pages
// that must not be read are -1 in the block tables.
class AttentionCase {
public:
    AttentionCase(const TestFormat& format, AttentionShape shape, std::mt19937& engine);

    std::vector<int32_t> slotsOf(int sequence) const;
    bool sees(int row, int position) const;

    Attended attendOn(Backend& backend, Scalar queryType, Scalar outputType) const;
    // In f64, on the dequantized cache.
    Attended expected();

    ReferenceCache cache;
    Table queries;  // exact in bf16

private:
    std::vector<int32_t> blockTablesWithHoles() const;
    void attendHead(int row, int head, const SideTables& tokens, Attended& out) const;

    AttentionShape m_shape;
    int m_tableStride;
    std::vector<int32_t> m_blockTables;
    std::vector<int32_t> m_firstVisible;
    std::vector<int32_t> m_lastVisible;
};

}  // namespace kvscope::testing
