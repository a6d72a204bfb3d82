#include "kernels/host_matrix.h"

#include <algorithm>
#include <array>
#include <climits>

#include "kernels/weight_values.h"

namespace kvscope {
namespace {

WeightPlane planeOfFloats(const HostTensor& floats, PlaneOrder order) {
    return {.data = floats.data,
            .type = static_cast<CellType>(floats.type),
            .order = order,
            .bits = bytesOf(floats.type) * CHAR_BIT,
            .lines = floats.rows,
            .lineBytes = static_cast<size_t>(floats.columns) * bytesOf(floats.type)};
}

}  // namespace

HostMatrix::HostMatrix(const HostTensor& floats)
    : HostMatrix(PackedWeights{floats.rows, floats.columns, planeOfFloats(floats, PlaneOrder::Rows)}) {}

HostMatrix::HostMatrix(const PackedWeights& packed, GroupRounding declaredInputs)
    : m_packed(packed), m_declaredInputs(declaredInputs) {
    m_packed.storedRows = packed.rows;
}

HostMatrix HostMatrix::ofGgmlBlocks(const std::byte* blocks, GgmlType type, int rows, int columns, size_t rowBytes) {
    return HostMatrix(
        PackedWeights{.rows = rows,
                      .columns = columns,
                      .codes = {.data = blocks, .type = CellType::Ggml, .lines = rows, .lineBytes = rowBytes},
                      .ggmlType = type});
}

std::vector<std::span<const std::byte>> HostMatrix::tensors() const {
    std::vector<std::span<const std::byte>> runs;
    for (const WeightPlane* plane : {&m_packed.codes, &m_packed.scales, &m_packed.zeros}) {
        if (plane->data != nullptr) runs.emplace_back(plane->data, plane->bytes());
    }
    if (m_packed.groups != nullptr) runs.push_back(std::as_bytes(std::span(m_packed.groups, columns())));
    return runs;
}

size_t HostMatrix::bytes() const {
    size_t whole = 0;
    for (const std::span<const std::byte> run : tensors()) whole += run.size();
    return rows() == 0 ? 0 : whole * rows() / m_packed.storedRows;
}

HostMatrix HostMatrix::slice(int first, int count) const {
    HostMatrix part = *this;
    PackedWeights& packed = part.m_packed = m_packed.slice(first, count);
    const std::array planes{&packed.codes, &packed.scales, &packed.zeros};
    const auto isByRow = [](const WeightPlane* plane) {
        return plane->order == PlaneOrder::Rows && plane->rowsPerCell == 1;
    };
    if (m_rowOrder || !std::ranges::all_of(planes, isByRow)) return part;
    // A device that copies the tensors then copies only these rows.
    for (WeightPlane* plane : planes) {
        if (plane->data == nullptr) continue;
        plane->data += packed.firstRow * plane->lineBytes;
        plane->lines = count;
    }
    packed.firstRow = 0;
    packed.storedRows = count;
    return part;
}

HostMatrix HostMatrix::pickRows(std::span<const int32_t> order) const {
    std::vector<int32_t> stored(order.size());
    std::ranges::transform(order, stored.begin(), [&](int32_t row) { return m_packed.storedRow(row); });
    HostMatrix picked = *this;
    picked.m_rowOrder = std::make_shared<const std::vector<int32_t>>(std::move(stored));
    picked.m_packed.rowOrder = picked.m_rowOrder->data();
    picked.m_packed.firstRow = 0;
    picked.m_packed.rows = static_cast<int>(order.size());
    return picked;
}

HostMatrix HostMatrix::copiedIfPacked() const {
    if (m_packed.isDense()) return *this;
    auto copy = std::make_shared<const std::vector<float>>(values());
    HostMatrix floats(HostTensor{reinterpret_cast<const std::byte*>(copy->data()), Scalar::F32, rows(), columns()});
    floats.m_declaredInputs = m_declaredInputs;
    floats.m_copy = std::move(copy);
    return floats;
}

HostMatrix HostMatrix::transposed() const {
    const HostMatrix plain = copiedIfPacked();
    const Rows dense = plain.m_packed.dense();
    const HostTensor floats{dense.data, dense.type, rows(), columns()};
    HostMatrix turned(PackedWeights{columns(), rows(), planeOfFloats(floats, PlaneOrder::Columns)}, m_declaredInputs);
    turned.m_copy = plain.m_copy;
    return turned;
}

bool HostMatrix::isSameView(const HostMatrix& other) const {
    const PackedWeights& theirs = other.m_packed;
    return m_packed.codes.data == theirs.codes.data && m_packed.rowOrder == theirs.rowOrder &&
           m_packed.firstRow == theirs.firstRow && rows() == other.rows();
}

bool HostMatrix::hasSameBytes(const HostMatrix& other) const {
    if (isSameView(other)) return true;
    return m_packed.isDense() && other.m_packed.isDense() && m_packed.codes.type == other.m_packed.codes.type &&
           bytes() == other.bytes() && memcmp(m_packed.dense().data, other.m_packed.dense().data, bytes()) == 0;
}

std::vector<float> HostMatrix::values() const {
    std::vector<float> values;
    for (int row = 0; row < rows(); ++row) {
        for (int first = 0; first < columns(); first += weightRun) {
            float run[weightRun]{};
            expandRun(m_packed, row, first / weightRun, run);
            values.insert(values.end(), run, run + std::min(weightRun, columns() - first));
        }
    }
    return values;
}

GroupRounding declaredInputsOf(std::span<const HostMatrix> parts) {
    const auto rank = [](const HostMatrix& part) {
        return std::pair(part.declaredInputs().type, part.declaredInputs().fixedScale);
    };
    return std::ranges::max_element(parts, {}, rank)->declaredInputs();
}

}  // namespace kvscope
