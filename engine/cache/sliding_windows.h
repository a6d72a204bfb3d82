#pragma once

#include "engine/cache/cache_plan.h"

// A KvCache keeps all tokens in every layer, since local errors are measured on whole windows. An engine frees those
// that a layer's window has left behind, so what a sequence needs is counted here.
namespace kvscope {

// A shape as an engine holds sequences of one length.
struct HeldShape {
    CacheShape growing;       // the layers that have filled their windows have no pages in it
    int64_t windowBytes = 0;  // of those layers, for one sequence
};

HeldShape heldAt(CacheShape shape, int length);

// All that a sequence needs between calls: pages, windows, unquantized tokens and states. Engines keep the few
// scales that a whole layer shares beside its weights, so those cost nothing.
int64_t bytesToHold(const CacheShape& shape, int length);

// The share of a sequence's tokens that the layer still sees.
double seenShare(const LayerDescription& layer, int length);

}  // namespace kvscope
