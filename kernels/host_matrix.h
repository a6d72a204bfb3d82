#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/linear_precision.h"
#include "kernels/packed_weights.h"

namespace kvscope {

// Weights [outputs, inputs] in host memory, maybe packed. It is a view: the tensors must outlive it and its copies.
class HostMatrix {
public:
    HostMatrix() = default;
    explicit HostMatrix(const HostTensor& floats);
    // All of the stored rows.
    explicit HostMatrix(const PackedWeights& packed, GroupRounding declaredInputs = {});
    // Each row is `rowBytes` of whole blocks, aligned to two bytes.
    static HostMatrix ofGgmlBlocks(const std::byte* blocks, GgmlType type, int rows, int columns, size_t rowBytes);

    int rows() const { return m_packed.rows; }
    int columns() const { return m_packed.columns; }
    const PackedWeights& packed() const { return m_packed; }
    // How the checkpoint wants the layer's inputs to be quantized.
    const GroupRounding& declaredInputs() const { return m_declaredInputs; }
    // The stored tensors that it views, which other slices may share.
    std::vector<std::span<const std::byte>> tensors() const;
    // Its own share of them.
    size_t bytes() const;

    HostMatrix slice(int first, int count) const;
    // Its row r is row order[r] of this one.
    HostMatrix pickRows(std::span<const int32_t> order) const;
    // Plain floats stay a view, and others become f32.
    HostMatrix copiedIfPacked() const;
    // A view of plain floats. Packed weights are copied as f32, since their scales lie the other way.
    HostMatrix transposed() const;

    bool isSameView(const HostMatrix& other) const;
    // Whether they are that, or plain floats with equal bytes.
    bool hasSameBytes(const HostMatrix& other) const;
    // All its values, row after row. It is slow, and meant for small matrices.
    std::vector<float> values() const;

private:
    PackedWeights m_packed;
    GroupRounding m_declaredInputs;
    std::shared_ptr<const std::vector<int32_t>> m_rowOrder;
    std::shared_ptr<const std::vector<float>> m_copy;
};

// Stacked parts share their inputs, so as in vLLM the largest of their fixed scales holds for all.
GroupRounding declaredInputsOf(std::span<const HostMatrix> parts);

}  // namespace kvscope
