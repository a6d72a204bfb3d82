#pragma once

#include <vector>

#include "kernels/cuda/gpu.h"

namespace kvscope::cuda {

// Brings weights from a mapped file to the device. One thread reads pageable memory at a fraction of the link's speed,
// so several each fill a pinned buffer. Their streams do not wait for the kernels that are under way.
class WeightUploader {
public:
    // The parts lie one after the other in the buffer when this returns.
    Buffer place(std::span<const std::span<const std::byte>> hostParts);

private:
    struct Courier {
        Courier();

        Buffer pinned;
        Stream stream;
    };

    std::vector<Courier> m_couriers;
};

}  // namespace kvscope::cuda
