#include "kernels/cuda/matmul.h"

#include <algorithm>
#include <array>
#include <bit>
#include <stdexcept>
#include <utility>

#include "kernels/cuda/launches.h"

namespace kvscope::cuda {
namespace {

constexpr size_t workspaceBytes = size_t{32} << 20;  // as cuBLAS recommends for Hopper
constexpr size_t convertedSlabBytes = size_t{64} << 20;
constexpr int slabRowMultiple = 128;

void checkBlas(cublasStatus_t status) {
    if (status == CUBLAS_STATUS_ALLOC_FAILED) throw std::bad_alloc();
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

}  // namespace

DeviceMatrix::DeviceMatrix(WeightUploader& uploader, std::span<const HostTensor> hostParts,
                           std::span<const float> hostBias) {
    for (auto part = hostParts.begin(); part != hostParts.end();) {
        const auto end = std::find_if(part, hostParts.end(), [&](const auto& next) { return next.type != part->type; });
        Rows segment{.type = part->type, .width = part->columns, .stride = part->columns};
        std::vector<std::span<const std::byte>> runs;
        for (; part != end; ++part) {
            runs.emplace_back(part->data, part->bytes());
            segment.count += part->rows;
        }
        segment.data = m_buffers.emplace_back(uploader.place(runs)).get();
        m_segments.push_back(segment);
        m_outputs += segment.count;
    }
    if (!hostBias.empty()) m_bias = uploader.place(std::array{std::as_bytes(hostBias)});
}

Multiplier::Multiplier(const Gpu& gpu) : m_gpu(gpu) {
    cublasLtHandle_t handle = nullptr;
    checkBlas(cublasLtCreate(&handle));
    m_handle.reset(handle);
}

void Multiplier::project(Rows in, const DeviceMatrix& matrix, Rows out, bool adds) {
    if (in.count == 0) return;
    if (matrix.bias() != nullptr) applyBias(m_gpu, matrix.bias(), std::exchange(adds, true), out);
    const size_t bytesPerRow = static_cast<size_t>(in.width) * bytesOf(in.type);
    const int convertedRows = roundUp(static_cast<int>(divideUp(convertedSlabBytes, bytesPerRow)), slabRowMultiple);
    int output = 0;
    for (const Rows& segment : matrix.segments()) {
        const int slabRows = segment.type == in.type ? segment.count : convertedRows;
        for (int first = 0; first < segment.count; first += slabRows) {
            Rows weights = segment.slice(first, std::min(slabRows, segment.count - first));
            if (weights.type != in.type) {
                const Rows converted{m_converted.atLeast(weights.count * bytesPerRow), in.type, weights.count, in.width,
                                     in.width};
                copyRows(m_gpu, std::exchange(weights, converted), nullptr, converted);
            }
            multiply(in, weights, out.columns(output, weights.count), adds);
            output += weights.count;
        }
    }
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
