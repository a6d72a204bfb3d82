#pragma once

#include "kernels/cpu/tile_multiplier.h"
#include "kernels/cpu/workers.h"
#include "kernels/host_matrix.h"

namespace kvscope::cpu {

// Weights that stay where the checkpoint has them.
struct MappedMatrix final : Matrix {
    MappedMatrix(std::span<const HostMatrix> hostParts, std::span<const float> hostBias);

    std::vector<HostMatrix> parts;
    std::vector<float> bias;  // zeros if the layer has none
};

enum class Projection : uint8_t { Plain, Added, Gated };

// Linear layers. A task multiplies some rows by a slab of weights and finishes the sums (bias, gate, residual,
// rounding) while they are in its core's cache. Weights that are packed, rounded or of another type than the rows
// are expanded slab by slab.
class Projector {
public:
    explicit Projector(Workers& workers);

    void project(Projection projection, Rows in, const Linear& linear, Rows out);
    void embed(const Matrix& table, const int32_t* tokens, Rows out);

private:
    Rows rounded(Rows in, const GroupRounding& rounding);
    void multiply(Rows in, const PackedWeights& weights, const GroupRounding& rounding, float* sums, Worker& worker);

    Workers& m_workers;
    std::vector<TileMultiplier> m_multipliers;  // one for each worker
    Scratch m_roundedInputs;
    bool m_hasBf16;
};

}  // namespace kvscope::cpu
