#pragma once

#include "kernels/cpu/workers.h"

// Linear maps of the heads of rows, on their way into and out of attention. Backend says what they compute.
namespace kvscope::cpu {

void turn(Workers& workers, const TurnCall& call);
void blend(Workers& workers, const AttentionPart& sum, const AttentionPart& added, int queryHeads, Rows out);
void addSinks(Workers& workers, const SinkCall& call);

}  // namespace kvscope::cpu
