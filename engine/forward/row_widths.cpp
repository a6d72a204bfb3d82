#include "engine/forward/row_widths.h"

#include <algorithm>

namespace kvscope {

int headsWidthOf(const ModelDescription& model, const LayerDescription& layer) {
    const DeltaShape& delta = layer.delta;
    if (layer.isRecurrent()) return delta.convolvedWidth() + delta.valueWidth() + 2 * delta.valueHeads;
    if (layer.isLatent) return (layer.queryHeads + 1) * layer.headDim;
    return (layer.queryHeads * (model.gatedAttention ? 2 : 1) + (layer.ownsCache() ? 2 * layer.kvHeads : 0)) *
           layer.headDim;
}

int mixedWidthOf(const LayerDescription& layer) {
    return layer.isRecurrent() ? layer.delta.valueWidth() : layer.queryHeads * layer.headDim;
}

RowWidths rowWidthsOf(const ModelDescription& model) {
    RowWidths widths{.expert = model.experts.size,
                     .layerInputs = static_cast<int>(model.layers.size()) * model.layerInputSize};
    if (model.experts.size > 0) widths.routerLogits = alignedStride(model.experts.routing.experts + 1);
    for (const LayerDescription& layer : model.layers) {
        widths.heads = std::max(widths.heads, alignedStride(headsWidthOf(model, layer)));
        widths.mixed = std::max(widths.mixed, mixedWidthOf(layer));
        widths.mlp = std::max(widths.mlp, layer.mlpSize);
        if (const LatentShape& latent = model.latent; layer.isLatent) {
            const int perHead = std::max(latent.plainDim + latent.rotatedDim, latent.valueDim);
            widths.latent = layer.headDim + std::max(latent.queryRank, layer.queryHeads * perHead);
        }
        widths.convolved = std::max(widths.convolved, layer.delta.convolvedWidth());
    }
    return widths;
}

double bytesPerRow(const ModelDescription& model, Scalar compute) {
    const RowWidths widths = rowWidthsOf(model);
    const double hidden = model.hiddenSize;
    const double ofExperts = widths.expert > 0 ? hidden : 0;
    // A gated projection counts three times: its two halves may be held as well.
    const double computed = hidden + ofExperts + widths.heads + widths.mixed + 3.0 * (widths.mlp + widths.expert) +
                            2.0 * widths.latent + widths.layerInputs;
    const double exact = hidden + ofExperts + (model.outputNorms ? hidden + ofExperts : 0) + widths.convolved +
                         widths.routerLogits + widths.layerInputs + 3.0 * model.experts.routing.chosen;
    return computed * bytesOf(compute) + exact * sizeof(float);
}

}  // namespace kvscope
