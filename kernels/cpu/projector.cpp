#include "kernels/cpu/projector.h"

#include <algorithm>

#include "kernels/cpu/panel_product.h"
#include "kernels/cpu/projection_kernels.h"
#include "kernels/cpu/row_kernels.h"
#include "kernels/cpu/weight_kernels.h"

namespace kvscope::cpu {
namespace {

// Up to here, reading the weights once as they lie beats oneDNN, which first repacks and maybe converts them.
constexpr int mostFewRowsInBf16 = 12;
constexpr int mostFewRowsInF32 = 24;
constexpr int mostTileRows = 384;
// oneDNN's kernels are 64 outputs wide.
constexpr int outputStep = 64;
constexpr int mostTileOutputs = 192;
constexpr int slabValues = 1 << 17;
constexpr int tasksPerThread = 4;
// So many expanded rows stay in the nearest caches until they are multiplied.
constexpr int expandedRowsAtOnce = 4;

struct Slab {
    int part;
    int firstInPart;
    int firstOutput;
    int outputs;
};

std::vector<Slab> cutIntoSlabs(std::span<const HostMatrix> parts, int outputsEach) {
    std::vector<Slab> slabs;
    int output = 0;
    for (int part = 0; part < std::ssize(parts); ++part) {
        for (int first = 0; first < parts[part].rows(); first += outputsEach) {
            slabs.push_back({part, first, output, std::min(outputsEach, parts[part].rows() - first)});
            output += slabs.back().outputs;
        }
    }
    return slabs;
}

Rows denseAs(Scalar type, Rows rows, Scratch& scratch) {
    if (rows.type == type && rows.stride == rows.width) return rows;
    auto* memory = scratch.take<std::byte>(static_cast<size_t>(rows.count) * rows.width * bytesOf(type));
    const Rows dense{memory, type, rows.count, rows.width, rows.width};
    convertRows(rows, dense);
    return dense;
}

bool needsExpanding(const PackedWeights& weights, const GroupRounding& rounding) {
    return !weights.isDense() || rounding.type != RoundedType::Kept;
}

void multiplyFew(Rows in, const PackedWeights& weights, const GroupRounding& rounding, float* sums, Scratch& scratch) {
    if (!needsExpanding(weights, rounding)) return multiplyFewRows(in, weights.dense(), sums);
    auto* own = scratch.take<float>(static_cast<size_t>(in.count) * expandedRowsAtOnce);
    expandWeights(weights, rounding, Scalar::F32, expandedRowsAtOnce, scratch, [&](Rows expanded, int first) {
        multiplyFewRows(in, expanded, own);
        for (ptrdiff_t row = 0; row < in.count; ++row)
            std::copy_n(own + row * expanded.count, expanded.count, sums + row * weights.rows + first);
    });
}

}  // namespace

MappedMatrix::MappedMatrix(std::span<const HostMatrix> hostParts, std::span<const float> hostBias)
    : parts(hostParts.begin(), hostParts.end()), bias(hostBias.begin(), hostBias.end()) {
    size_t outputs = 0;
    for (const HostMatrix& part : parts) outputs += part.rows();
    bias.resize(outputs);
}

Projector::Projector(Workers& workers)
    : m_workers(workers), m_multipliers(workers.count()), m_hasBf16(hasBf16Instructions()) {}

void Projector::project(Projection projection, Rows in, const Linear& linear, Rows out) {
    if (in.count == 0) return;
    const auto& matrix = dynamic_cast<const MappedMatrix&>(linear.matrix);
    const LinearPrecision& precision = linear.precision;
    in = rounded(in, precision.declaredInputs ? declaredInputsOf(matrix.parts) : precision.inputs);
    const bool gated = projection == Projection::Gated;
    const int tileRows = divideUp(in.count, divideUp(in.count, mostTileRows));
    const int rowTiles = divideUp(in.count, tileRows);
    const int evenShare = out.width / divideUp(tasksPerThread * m_workers.count(), rowTiles);
    const int wanted = std::clamp(std::min(evenShare, slabValues / in.width), outputStep, mostTileOutputs);
    const std::vector<Slab> slabs =
        cutIntoSlabs(std::span(matrix.parts).first(gated ? 1 : matrix.parts.size()), wanted / outputStep * outputStep);
    const bool inBf16 = m_hasBf16 && in.type == Scalar::Bf16;
    const bool fewRows = in.count <= (inBf16 ? mostFewRowsInBf16 : mostFewRowsInF32);
    const Scalar type = inBf16 && !fewRows ? Scalar::Bf16 : Scalar::F32;

    const auto slabCount = static_cast<int>(slabs.size());
    m_workers.run(slabCount * rowTiles, static_cast<size_t>(out.width) * in.width, [&](int task, Worker& worker) {
        // A thread that takes the next slab finds the same rows in its cache.
        const Slab& slab = slabs[task % slabCount];
        const int firstRow = task / slabCount * tileRows;
        const int rows = std::min(tileRows, in.count - firstRow);
        const Rows tile = denseAs(type, in.slice(firstRow, rows), worker.scratch);
        const auto sumsWith = [&](int part, int firstOutput) {
            const PackedWeights weights = matrix.parts[part].packed().slice(slab.firstInPart, slab.outputs);
            auto* sums = worker.scratch.take<float>(static_cast<size_t>(rows) * slab.outputs);
            fewRows ? multiplyFew(tile, weights, precision.weights, sums, worker.scratch)
                    : multiply(tile, weights, precision.weights, sums, worker);
            return BiasedSums{sums, &matrix.bias[firstOutput]};
        };
        const Rows target = out.slice(firstRow, rows).columns(slab.firstOutput, slab.outputs);
        const BiasedSums sums = sumsWith(slab.part, slab.firstOutput);
        if (gated) {
            writeGated(sums, sumsWith(1, out.width + slab.firstOutput), target, worker.scratch);
        } else {
            projection == Projection::Added ? addSums(sums, target) : writeSums(sums, target);
        }
    });
}

void Projector::embed(const Matrix& table, const int32_t* tokens, Rows out) {
    const PackedWeights& entries = dynamic_cast<const MappedMatrix&>(table).parts.front().packed();
    m_workers.runRows(out.count, out.width, [&](int first, int end, Scratch& scratch) {
        for (int row = first; row < end; ++row) {
            scratch.releaseAll();
            expandWeights(entries.slice(tokens[row], 1), {}, Scalar::F32, 1, scratch,
                          [&](Rows entry, int) { convertRows(entry, out.slice(row, 1)); });
        }
    });
}

Rows Projector::rounded(Rows in, const GroupRounding& rounding) {
    if (rounding.type == RoundedType::Kept) return in;
    m_roundedInputs.releaseAll();
    auto* memory = m_roundedInputs.take<std::byte>(static_cast<size_t>(in.count) * in.width * bytesOf(in.type));
    const Rows out{memory, in.type, in.count, in.width, in.width};
    m_workers.runRows(in.count, in.width, [&](int first, int end, Scratch& scratch) {
        roundRows(in.slice(first, end - first), rounding, out.slice(first, end - first), scratch);
    });
    return out;
}

void Projector::multiply(Rows in, const PackedWeights& weights, const GroupRounding& rounding, float* sums,
                         Worker& worker) {
    const auto multiplyBy = [&](Rows dense, int /*firstRow*/) {
        if (in.type == Scalar::F32 && panelsAreFaster()) return multiplyInPanels(in, dense, sums, worker.scratch);
        m_multipliers[worker.index].multiply(in, denseAs(in.type, dense, worker.scratch), sums);
    };
    if (!needsExpanding(weights, rounding)) return multiplyBy(weights.dense(), 0);
    expandWeights(weights, rounding, in.type, weights.rows, worker.scratch, multiplyBy);
}

}  // namespace kvscope::cpu
