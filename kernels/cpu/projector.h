#pragma once

#include "kernels/cpu/tile_multiplier.h"
#include "kernels/cpu/workers.h"

namespace kvscope::cpu {

// Weights that stay where the checkpoint has them.
struct MappedMatrix final : Matrix {
    MappedMatrix(std::span<const HostTensor> hostParts, std::span<const float> hostBias);

    std::vector<Rows> parts;  // only ever read
    std::vector<float> bias;  // zeros if the layer has none
};

enum class Projection : uint8_t { Plain, Added, Gated };

// Linear layers. A task multiplies some rows by a slab of weights and finishes the sums (bias, gate, residual,
// rounding) while they are in its core's cache. Weights of another type than the rows are converted slab by slab.
class Projector {
public:
    explicit Projector(Workers& workers);

    void project(Projection projection, Rows in, const MappedMatrix& matrix, Rows out);

private:
    void multiply(Rows in, Rows weights, float* sums, Worker& worker);

    Workers& m_workers;
    std::vector<TileMultiplier> m_multipliers;  // one for each worker
    bool m_hasBf16;
};

}  // namespace kvscope::cpu
