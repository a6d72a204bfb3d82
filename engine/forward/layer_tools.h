#pragma once

#include "engine/forward/model.h"
#include "engine/forward/row_widths.h"
#include "kernels/layer_kernels.h"

namespace kvscope {

// What the parts of a layer share: the device, the model's shape, and room for a step's rows.
class LayerTools {
public:
    LayerTools(Backend& device, const ModelDescription& description, Scalar computeType, size_t stepRows);

    // Both give rows of the compute type that last until the next call of either.
    Rows roomForNormed(int rows) const { return m_normed.view(rows, model.hiddenSize); }
    Rows normed(Rows stream, const float* weight) const;
    // F32 room for what is about to join the stream, in a model with output norms.
    Rows update(int rows) const { return m_update.view(rows, model.hiddenSize); }
    // Adds the norm of `in` to `sum`.
    void addNormed(Rows in, const float* weight, Rows sum) const;
    // Adds the projection of `in` to the stream, through a norm if there are weights for one.
    void projectOnto(Rows stream, Rows in, const Linear& linear, const float* norm) const;

    Backend& backend;
    LayerKernels& kernels;
    const ModelDescription& model;
    const RowWidths widths;
    const Scalar compute;
    const size_t mostRows;

private:
    DeviceRows m_normed;
    DeviceRows m_update;
};

}  // namespace kvscope
