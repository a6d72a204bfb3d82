#pragma once

#include <memory>

#include "kernels/rows.h"

namespace kvscope::cpu {

// Whether oneDNN may use bf16 instructions: the processor has them, and ONEDNN_MAX_CPU_ISA does not forbid them.
bool hasBf16Instructions();

// oneDNN's matrix product on one thread, with a primitive kept for each shape.
class TileMultiplier {
public:
    TileMultiplier();
    ~TileMultiplier();

    // out = in * weights^T. `in` and `weights` are dense and of one type; `out` is dense.
    void multiply(Rows in, Rows weights, float* out);

private:
    struct State;
    std::unique_ptr<State> m_state;
};

}  // namespace kvscope::cpu
