#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/attention_sinks.h"
#include "kernels/linear_precision.h"
#include "kernels/row_maps.h"
#include "kernels/tallies.h"
#include "kernels/timeline.h"

namespace kvscope {

struct DeviceInfo {
    std::string name;
    std::string timer;           // "cupti" or "steady_clock"
    bool hasBf16 = false;        // whether it multiplies bf16 matrices in hardware
    bool copiesWeights = false;  // false if it reads them from the mapped checkpoint
    size_t cacheBytes = 0;       // of its last cache level
    int preferredRows = 0;       // a step of this many rows keeps it busy
};

// Memory of a back end, which must outlive it. The host reaches it only through upload and download.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

class HostMatrix;

// Weights of a linear layer, [outputs, inputs], in the form that their back end wants.
class Matrix {
public:
    virtual ~Matrix() = default;
};

// A matrix, and how a product with it rounds its factors.
struct Linear {
    Linear(const Matrix& weights, LinearPrecision rounding = {}) : matrix(weights), precision(rounding) {}

    const Matrix& matrix;
    LinearPrecision precision;
};

// Per head of each row of `heads`: an optional RMS norm, then RoPE in the rotate-half form, in place.
struct RotateCall {
    Rows heads;  // query heads, then key heads
    int queryHeads = 0;
    int headDim = 0;
    const float* queryNorm = nullptr;  // [headDim]; both norms or neither
    const float* keyNorm = nullptr;
    float normEpsilon = 0;
    const float* angles = nullptr;  // [tokens][headDim / 2 cosines, then as many sines]
    int tokens = 0;                 // row r takes the angles of token r % tokens
};

// K and V of some tokens, each [tokens, heads * headDim] and of one type, and the slot of each token. A side with no
// rows is passed over, and what the cache holds of it stays. Rows start at multiples of 16 bytes, as queries do.
struct TokenRows {
    Rows sides[sideCount];
    const int32_t* slots = nullptr;

    KV_PORTABLE int count() const { return greater(sides[Keys].count, sides[Values].count); }
};

// The queries are `sequences` equal runs of rows. Each row sees its sequence's tokens from its entry of `firstVisible`
// up to and including its entry of `lastVisible`. Neither falls within a sequence. A row that sees nothing (first above
// last, which may be -1) gives zeros. Only pages that hold a token from a sequence's lowest first to its highest last
// are read.
struct AttentionCall {
    CacheView cache;
    Rows queries;  // [rows, queryHeads * headDim]; F32 queries keep all arithmetic in f32
    Rows output;   // the same shape, of either type
    int queryHeads = 0;
    float scale = 0;
    int sequences = 1;
    const int32_t* firstVisible = nullptr;
    const int32_t* lastVisible = nullptr;
    const int32_t* blockTables = nullptr;  // [sequences][tableStride]
    int tableStride = 0;
    // These two only guide how the work is shared out.
    int mostVisible = 0;  // no row sees more tokens
    int meanVisible = 0;  // over the sequences, of their last rows; 0 if they are all alike
    // If set, it gets log2 of each softmax's denominator, [rows][queryHeads]; minus infinity where a row sees nothing.
    float* logWeights = nullptr;
};

// Attention over some of the tokens.
struct AttentionPart {
    Rows output;  // F32
    float* logWeights = nullptr;
};

// Row r of a tallied call is at position firstPosition + r, in bin position / positionsPerBin.
struct PositionBinning {
    int firstPosition = 0;
    int positionsPerBin = 1;
};

class LayerKernels;

// What the forward pass, the caches and the statistics need of a device. Calls take effect in order, though maybe
// after they return. Pointers lead into the back end's memory unless a name says "host". Failures throw.
class Backend {
public:
    virtual ~Backend() = default;

    virtual const DeviceInfo& info() const = 0;
    virtual size_t freeBytes() const = 0;

    // Zeroed, and aligned to 64 bytes or more.
    virtual Buffer allocate(size_t bytes) = 0;
    virtual void upload(void* to, const void* hostFrom, size_t bytes) = 0;
    virtual void download(void* hostTo, const void* from, size_t bytes) = 0;
    virtual void copy(void* to, const void* from, size_t bytes) = 0;

    // Stacks the rows of the parts, whose tensors must outlive the matrix. The bias is empty or one value an output.
    virtual std::unique_ptr<Matrix> loadMatrix(std::span<const HostMatrix> hostParts,
                                               std::span<const float> hostBias) = 0;

    // The table has one part, and `out` is F32.
    virtual void embed(const Matrix& table, const int32_t* tokens, Rows out) = 0;
    // `in` is F32.
    virtual void rmsNorm(Rows in, const float* weight, float epsilon, Rows out) = 0;
    // out = in * matrix^T + bias, multiplied in the type of `in` and summed in f32. `out` is F32 or of that type.
    virtual void project(Rows in, const Linear& linear, Rows out) = 0;
    // The same, added to `residual`, which is F32.
    virtual void projectAndAdd(Rows in, const Linear& linear, Rows residual) = 0;
    // The matrix has two equal parts, gate and up: out = silu(gate) * up, in the type of `in`.
    virtual void projectGated(Rows in, const Linear& linear, Rows out) = 0;
    virtual void rotate(const RotateCall& call) = 0;
    virtual LayerKernels& layerKernels() = 0;

    // Quantizes into the cache.
    virtual void store(const CacheView& cache, const TokenRows& tokens) = 0;
    // Dequantizes out of the cache.
    virtual void gather(const CacheView& cache, const TokenRows& tokens) = 0;
    virtual void attend(const AttentionCall& call) = 0;
    // Attention over the tokens of both parts goes to `out`, which may be `sum.output`, and to `sum.logWeights`.
    virtual void blend(const AttentionPart& sum, const AttentionPart& added, int queryHeads, Rows out) = 0;
    virtual void addSinks(const SinkCall& call) = 0;

    virtual void turn(const TurnCall& call) = 0;
    // Both are dense F32 rows. It fills `stored` from `original`, or the other way if `restores`.
    virtual void regroup(const Regrouping& regrouping, Rows original, Rows stored, bool restores) = 0;
    // The largest magnitude in each head of each row, [rows][heads]; NaN if one of its values is.
    virtual void findPeaks(Rows rows, int heads, float* peaks) = 0;
    // Each column's sum in f64, in the order of the rows, divided by their count and rounded to f32.
    virtual void averageColumns(Rows rows, float* means) = 0;
    // For ScaleRule::RefittedZero, whose rounds stop by the error of the whole tensor: sets errors[r], for each of
    // mostRefitRounds rounds, to the sum of the absolute errors that round r measures. The rows are dense F32.
    virtual void measureRefit(const Quantizer& quantizer, Rows rows, double* errors) = 0;

    // F32 logits and scores are [lane][position]; targets are [position]. The vocabulary has candidateCount or more.
    virtual void score(Rows logits, int lanes, const int32_t* targets, TokenScore* scores) = 0;
    // These three add to what is there. Tallies are [head][side].
    virtual void tallyValues(const TokenRows& tokens, int heads, PositionBinning binning, ValueTally* tallies) = 0;
    virtual void tallyCodes(const CacheView& cache, const TokenRows& originals, PositionBinning binning,
                            CodeTally* tallies) = 0;
    // Cuts the columns of the F32 rows into `groups` equal runs, with one entry of `sums` each.
    virtual void sumErrors(Rows reference, Rows other, int groups, ErrorSums* sums) = 0;

    // Reads the bytes, a multiple of 16, as fast as the device can: the ceiling for a kernel that needs them.
    virtual void readThrough(const std::byte* data, size_t bytes) = 0;
    // The kernels of the calls between these two make one timed section.
    virtual void beginSection() = 0;
    virtual void endSection() = 0;
    // All since the first section after the last call. It waits for the device.
    virtual Timeline takeTimeline() = 0;
    std::vector<double> takeSectionTimes() { return takeTimeline().sectionNanoseconds; }
    virtual DeviceState state() = 0;
    // Makes a graph of the calls of `work`, without running them, and gives what launches it. That is empty if the
    // device has no graphs, or if the work downloads or allocates.
    virtual std::function<void()> recordGraph(const std::function<void()>& work) = 0;
};

}  // namespace kvscope
