#include "kernels/cpu/projector.h"

#include <algorithm>

#include "kernels/cpu/projection_kernels.h"
#include "kernels/cpu/row_kernels.h"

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

struct Slab {
    int part;
    int firstInPart;
    int firstOutput;
    int outputs;
};

std::vector<Slab> cutIntoSlabs(std::span<const Rows> parts, int outputsEach) {
    std::vector<Slab> slabs;
    int output = 0;
    for (int part = 0; part < std::ssize(parts); ++part) {
        for (int first = 0; first < parts[part].count; first += outputsEach) {
            slabs.push_back({part, first, output, std::min(outputsEach, parts[part].count - first)});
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

}  // namespace

MappedMatrix::MappedMatrix(std::span<const HostTensor> hostParts, std::span<const float> hostBias)
    : bias(hostBias.begin(), hostBias.end()) {
    size_t outputs = 0;
    for (const HostTensor& part : hostParts) {
        parts.push_back({const_cast<std::byte*>(part.data), part.type, part.rows, part.columns, part.columns});
        outputs += part.rows;
    }
    bias.resize(outputs);
}

Projector::Projector(Workers& workers)
    : m_workers(workers), m_multipliers(workers.count()), m_hasBf16(hasBf16Instructions()) {}

void Projector::project(Projection projection, Rows in, const MappedMatrix& matrix, Rows out) {
    if (in.count == 0) return;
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
            const Rows weights = matrix.parts[part].slice(slab.firstInPart, slab.outputs);
            auto* sums = worker.scratch.take<float>(static_cast<size_t>(rows) * slab.outputs);
            fewRows ? multiplyFewRows(tile, weights, sums) : multiply(tile, weights, sums, worker);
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

void Projector::multiply(Rows in, Rows weights, float* sums, Worker& worker) {
    m_multipliers[worker.index].multiply(in, denseAs(in.type, weights, worker.scratch), sums);
}

}  // namespace kvscope::cpu
