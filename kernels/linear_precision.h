#pragma once

#include <cstdint>

namespace kvscope {

enum class RoundedType : uint8_t { Kept, Int8, Int4, Fp8 };

// Values go to the nearest code of a symmetric grid, and back.
struct GroupRounding {
    RoundedType type = RoundedType::Kept;
    int group = 0;         // neighbours in a row that share a scale; 0 for the whole row
    float fixedScale = 0;  // 0 if a group's largest magnitude sets its scale

    bool operator==(const GroupRounding&) const = default;
};

// How a linear layer rounds its factors before it multiplies them. By default it does not.
struct LinearPrecision {
    GroupRounding weights{};
    GroupRounding inputs{};
    bool declaredInputs = false;  // the inputs are rounded as the matrix's checkpoint says, in place of `inputs`

    bool operator==(const LinearPrecision&) const = default;
};

}  // namespace kvscope
