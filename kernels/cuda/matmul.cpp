#include "kernels/cuda/matmul.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <stdexcept>
#include <utility>

#include "kernels/cuda/launches.h"
#include "kernels/cuda/weights.h"

#include "kernels/device_full.h"

namespace kvscope::cuda {
namespace {

constexpr size_t workspaceBytes = size_t{32} << 20;  // as cuBLAS recommends for Hopper
constexpr size_t convertedSlabBytes = size_t{64} << 20;
constexpr int slabRowMultiple = 128;

void checkBlas(cublasStatus_t status) {
    if (status == CUBLAS_STATUS_ALLOC_FAILED) throw DeviceFull();
    if (status == CUBLAS_STATUS_SUCCESS) return;
    throw std::runtime_error(std::string("cuBLASLt failed: ") + cublasLtGetStatusString(status) +
                             ". Try --device cpu.");
}

// To cuBLAS, which is column-major, rows are columns.
cublasLtMatrixLayoutOpaque_t layoutOf(const Rows& rows) {
    cublasLtMatrixLayoutOpaque_t layout{};
    const cudaDataType type = rows.type == Scalar::F32 ? CUDA_R_32F : CUDA_R_16BF;
    checkBlas(cublasLtMatrixLayoutInit(&layout, type, rows.width, rows.count, rows.stride));
    return layout;
}

uint32_t alignmentOf(const Rows& rows) {
    constexpr size_t mostThatMatters = 256;
    const size_t strideBytes = static_cast<size_t>(rows.stride) * bytesOf(rows.type);
    return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(rows.data) | strideBytes | mostThatMatters);
}

Rows denseIn(Scratch& scratch, Scalar type, int count, int width) {
    return {scratch.atLeast(static_cast<size_t>(count) * width * bytesOf(type)), type, count, width, width};
}

using Bytes = std::span<const std::byte>;

Bytes bytesOfDense(const PackedWeights& weights) {
    return {weights.dense().data, weights.rows * weights.codes.lineBytes};
}

Bytes rowOrderOf(const PackedWeights& weights) {
    return std::as_bytes(std::span(weights.rowOrder, weights.rowOrder ? weights.firstRow + weights.rows : 0));
}

// The host's bytes that go into one buffer, and where each run of them lands.
class Cargo {
public:
    // Straight after the last.
    size_t append(Bytes bytes) {
        m_runs.push_back(bytes);
        return std::exchange(m_size, m_size + bytes.size());
    }

    void align() {
        static constexpr std::array<std::byte, 256> padding{};
        append(std::span(padding).first(roundUp(m_size, padding.size()) - m_size));
    }

    // Slices of one packed tensor share it.
    size_t addOnce(Bytes bytes) {
        const std::pair key(bytes.data(), bytes.size());
        if (!m_places.contains(key)) {
            align();
            m_places[key] = append(bytes);
        }
        return m_places[key];
    }

    std::span<const Bytes> runs() const { return m_runs; }

private:
    std::vector<Bytes> m_runs;
    std::map<std::pair<const std::byte*, size_t>, size_t> m_places;
    size_t m_size = 0;
};

bool continuesDense(const PackedWeights& segment, const PackedWeights& part) {
    return segment.isDense() && part.isDense() && segment.codes.type == part.codes.type;
}

}  // namespace

DeviceMatrix::DeviceMatrix(WeightUploader& uploader, std::span<const HostMatrix> hostParts,
                           std::span<const float> hostBias)
    : m_declaredInputs(declaredInputsOf(hostParts)) {
    Cargo cargo;
    std::vector<size_t> denseStarts;  // by segment
    for (const HostMatrix& hostPart : hostParts) {
        const PackedWeights& part = hostPart.packed();
        m_outputs += part.rows;
        if (!m_segments.empty() && continuesDense(m_segments.back(), part)) {
            m_segments.back().rows += part.rows;
            cargo.append(bytesOfDense(part));
            continue;
        }
        m_segments.push_back(part);
        cargo.align();
        denseStarts.push_back(part.isDense() ? cargo.append(bytesOfDense(part)) : 0);
        if (part.isDense()) continue;
        for (const Bytes tensor : hostPart.tensors()) cargo.addOnce(tensor);
        cargo.addOnce(rowOrderOf(part));
    }
    cargo.addOnce(std::as_bytes(hostBias));
    m_buffer = uploader.place(cargo.runs());

    const auto onDevice = [&](Bytes bytes) { return bytes.empty() ? nullptr : m_buffer.get() + cargo.addOnce(bytes); };
    m_bias = reinterpret_cast<const float*>(onDevice(std::as_bytes(hostBias)));
    for (size_t index = 0; index < m_segments.size(); ++index) {
        PackedWeights& segment = m_segments[index];
        if (segment.isDense()) {
            segment.codes.data = m_buffer.get() + denseStarts[index];
            segment.firstRow = 0;
            continue;
        }
        for (WeightPlane* plane : {&segment.codes, &segment.scales, &segment.zeros})
            plane->data = onDevice({plane->data, plane->bytes()});
        const std::span groups(segment.groups, segment.groups != nullptr ? segment.columns : 0);
        segment.groups = reinterpret_cast<const int32_t*>(onDevice(std::as_bytes(groups)));
        segment.rowOrder = reinterpret_cast<const int32_t*>(onDevice(rowOrderOf(segment)));
    }
}

Multiplier::Multiplier(const Gpu& gpu) : m_gpu(gpu) {
    cublasLtHandle_t handle = nullptr;
    checkBlas(cublasLtCreate(&handle));
    m_handle.reset(handle);
}

void Multiplier::project(Rows in, const Linear& linear, Rows out, bool adds) {
    if (in.count == 0) return;
    const auto& matrix = dynamic_cast<const DeviceMatrix&>(linear.matrix);
    const LinearPrecision& precision = linear.precision;
    const GroupRounding& inputs = precision.declaredInputs ? matrix.declaredInputs() : precision.inputs;
    if (inputs.type != RoundedType::Kept) {
        const Rows rounded = denseIn(m_roundedInputs, in.type, in.count, in.width);
        roundRows(m_gpu, std::exchange(in, rounded), inputs, rounded);
    }
    if (matrix.bias() != nullptr) applyBias(m_gpu, matrix.bias(), std::exchange(adds, true), out);
    const bool rounds = precision.weights.type != RoundedType::Kept;
    const size_t bytesPerRow = static_cast<size_t>(in.width) * bytesOf(rounds ? Scalar::F32 : in.type);
    const int convertedRows = roundUp(static_cast<int>(divideUp(convertedSlabBytes, bytesPerRow)), slabRowMultiple);
    int output = 0;
    for (const PackedWeights& segment : matrix.segments()) {
        const bool isReady = !rounds && segment.isDense() && segment.dense().type == in.type;
        const int slabRows = isReady ? segment.rows : convertedRows;
        for (int first = 0; first < segment.rows; first += slabRows) {
            const PackedWeights slab = segment.slice(first, std::min(slabRows, segment.rows - first));
            const Rows weights = isReady ? slab.dense() : expanded(slab, precision.weights, in.type);
            multiply(in, weights, out.columns(output, weights.count), adds);
            output += weights.count;
        }
    }
}

void Multiplier::embed(const DeviceMatrix& table, const int32_t* tokens, Rows out) {
    const PackedWeights& entries = table.segments().front();
    entries.isDense() ? copyRows(m_gpu, entries.dense(), tokens, out) : expandWeights(m_gpu, entries, tokens, out);
}

Rows Multiplier::expanded(const PackedWeights& weights, const GroupRounding& rounding, Scalar type) {
    const Rows out = denseIn(m_converted, type, weights.rows, weights.columns);
    if (rounding.type == RoundedType::Kept) {
        weights.isDense() ? copyRows(m_gpu, weights.dense(), nullptr, out)
                          : expandWeights(m_gpu, weights, nullptr, out);
    } else if (weights.isDense()) {
        roundRows(m_gpu, weights.dense(), rounding, out);
    } else {
        const Rows unrounded = denseIn(m_unrounded, Scalar::F32, weights.rows, weights.columns);
        expandWeights(m_gpu, weights, nullptr, unrounded);
        roundRows(m_gpu, unrounded, rounding, out);
    }
    return out;
}

void Multiplier::multiply(Rows in, Rows weights, Rows out, bool adds) {
    cublasLtMatmulDescOpaque_t operation{};
    checkBlas(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    const cublasOperation_t transpose = CUBLAS_OP_T;
    checkBlas(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof transpose));

    cublasLtMatmulPreferenceOpaque_t preference{};
    checkBlas(cublasLtMatmulPreferenceInit(&preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
        checkBlas(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspaceBytes);
    // The other schemes of splitting a product add its parts in bf16.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignmentOf(weights));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignmentOf(in));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignmentOf(out));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignmentOf(out));

    auto weightLayout = layoutOf(weights);
    auto inLayout = layoutOf(in);
    auto outLayout = layoutOf(out);
    cublasLtMatmulHeuristicResult_t choice{};
    int found = 0;
    checkBlas(cublasLtMatmulAlgoGetHeuristic(m_handle.get(), &operation, &weightLayout, &inLayout, &outLayout,
                                             &outLayout, &preference, 1, &choice, &found));
    if (found == 0) checkBlas(CUBLAS_STATUS_NOT_SUPPORTED);
    const float one = 1;
    const float kept = adds ? 1 : 0;
    checkBlas(cublasLtMatmul(m_handle.get(), &operation, &one, weights.data, &weightLayout, in.data, &inLayout, &kept,
                             out.data, &outLayout, out.data, &outLayout, &choice.algo,
                             m_workspace.atLeast(workspaceBytes), workspaceBytes, m_gpu.stream()));
}

}  // namespace kvscope::cuda
