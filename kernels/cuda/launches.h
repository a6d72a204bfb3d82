#pragma once

#include "kernels/cuda/gpu.h"

// The kernels behind Backend, whose comments say what they compute.
namespace kvscope::cuda {

// Copies row `indices[r]` of `from`, or row r if there are no indices, converting between any types.
void copyRows(const Gpu& gpu, Rows from, const int32_t* indices, Rows to);
// Each row becomes the bias, or has it added.
void applyBias(const Gpu& gpu, const float* bias, bool adds, Rows rows);
void rmsNorm(const Gpu& gpu, Rows in, const float* weight, float epsilon, Rows out);
void rotate(const Gpu& gpu, const RotateCall& call);
void readThrough(const Gpu& gpu, const std::byte* data, size_t bytes);

void store(const Gpu& gpu, const CacheView& cache, const TokenRows& tokens);
void gather(const Gpu& gpu, const CacheView& cache, const TokenRows& tokens);
void attend(const Gpu& gpu, const AttentionCall& call, Scratch& scratch);
void blend(const Gpu& gpu, const AttentionPart& sum, const AttentionPart& added, int queryHeads, Rows out);
void addSinks(const Gpu& gpu, const SinkCall& call);

void turn(const Gpu& gpu, const TurnCall& call);
void regroup(const Gpu& gpu, const Regrouping& regrouping, Rows original, Rows stored, bool restores);
void findPeaks(const Gpu& gpu, Rows rows, int heads, float* peaks);
// What store and findPeaks hand on for heads beyond largestHeadDim.
void storeLatentHeads(const Gpu& gpu, const CacheView& cache, const TokenRows& tokens);
void findPeaksOfLatentHeads(const Gpu& gpu, Rows rows, int heads, float* peaks);
void averageColumns(const Gpu& gpu, Rows rows, float* means);
void measureRefit(const Gpu& gpu, const Quantizer& quantizer, Rows rows, double* errors);

void score(const Gpu& gpu, Rows logits, int lanes, const int32_t* targets, TokenScore* scores, Scratch& scratch);
void tallyValues(const Gpu& gpu, const TokenRows& tokens, int heads, PositionBinning binning, ValueTally* tallies);
void tallyCodes(const Gpu& gpu, const CacheView& cache, const TokenRows& originals, PositionBinning binning,
                CodeTally* tallies);
void sumErrors(const Gpu& gpu, Rows reference, Rows other, int groups, ErrorSums* sums);

}  // namespace kvscope::cuda
