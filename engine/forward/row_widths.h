#pragma once

#include "engine/checkpoint/model_description.h"

namespace kvscope {

// The activations that a token needs, each in the layer where it is widest; 0 where the model has no use for it.
struct RowWidths {
    // These have the compute type.
    int heads = 0;  // what a layer's input projection gives
    int mixed = 0;  // what its output projection takes
    int mlp = 0;
    int expert = 0;
    int latent = 0;  // twice: latent attention's rows before and after the projection up
    // These are F32.
    int convolved = 0;
    int routerLogits = 0;
    int layerInputs = 0;  // in both types
};

// Rows lie this far apart, so that each starts at a multiple of 16 bytes.
constexpr int alignedStride(int width) {
    return roundUp(width, 8);
}

int headsWidthOf(const ModelDescription& model, const LayerDescription& layer);
int mixedWidthOf(const LayerDescription& layer);
RowWidths rowWidthsOf(const ModelDescription& model);
// Of all of one token's activations but its logits.
double bytesPerRow(const ModelDescription& model, Scalar compute);

}  // namespace kvscope
