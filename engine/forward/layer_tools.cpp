#include "engine/forward/layer_tools.h"

namespace kvscope {

LayerTools::LayerTools(Backend& device, const ModelDescription& description, Scalar computeType, size_t stepRows)
    : backend(device),
      kernels(device.layerKernels()),
      model(description),
      widths(rowWidthsOf(description)),
      compute(computeType),
      mostRows(stepRows),
      m_normed(device, computeType, stepRows, description.hiddenSize),
      m_update(device, Scalar::F32, description.outputNorms ? stepRows : 0, description.hiddenSize) {}

Rows LayerTools::normed(Rows stream, const float* weight) const {
    const Rows out = roomForNormed(stream.count);
    backend.rmsNorm(stream, weight, model.normEpsilon, out);
    return out;
}

void LayerTools::addNormed(Rows in, const float* weight, Rows sum) const {
    kernels.normalize(
        {.in = in, .out = sum, .groupWidth = in.width, .weight = weight, .epsilon = model.normEpsilon, .added = sum});
}

void LayerTools::projectOnto(Rows stream, Rows in, const Linear& linear, const float* norm) const {
    if (norm == nullptr) return backend.projectAndAdd(in, linear, stream);
    backend.project(in, linear, update(in.count));
    addNormed(update(in.count), norm, stream);
}

}  // namespace kvscope
