#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kernels/rows.h"

namespace kvscope {

// The type of a tensor in a GGUF file.
struct GgufTensorType {
    uint32_t number = 0;

    std::string name() const;
    std::optional<Scalar> scalar() const;
    // Values that are stored together, and their bytes. Both 0 for a type that KVScope cannot decode.
    int blockValues() const;
    int blockBytes() const;
};

// "F32, F16, ..."
std::string decodableTensorTypes();

}  // namespace kvscope
