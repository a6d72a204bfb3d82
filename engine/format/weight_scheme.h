#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernels/linear_precision.h"

// The second axis of a lane: how its linear layers round their weights and inputs.
namespace kvscope {

enum class WeightType : uint8_t { AsStored, W8A16, W4A16, W8A8, W4A8, Fp8, Checkpoint };
// By WeightType.
constexpr std::string_view weightTypeNames = "stored|w8a16|w4a16|w8a8|w4a8|fp8|checkpoint";

struct WeightScheme {
    static constexpr int usualGroup = 128;

    WeightType attention = WeightType::AsStored;  // recurrent layers too
    WeightType mlp = WeightType::AsStored;        // experts too
    int group = usualGroup;                       // of 4-bit weights

    bool operator==(const WeightScheme&) const = default;

    bool rounds() const { return attention != WeightType::AsStored || mlp != WeightType::AsStored; }
    bool uses(WeightType type) const { return attention == type || mlp == type; }
    bool hasGroups() const { return uses(WeightType::W4A16) || uses(WeightType::W4A8); }
    LinearPrecision precisionOf(WeightType type) const;
    // As in "w4a16", or "w8a8 in attention, w4a8 in MLP". Empty if it does not round.
    std::string text() const;
};

// A format's name less its terms on weights, in plain spelling.
std::string cacheNameOf(std::string_view format);

// The formats, and then for each scheme the reference and each format with it. A scheme is a type, or has the form
// "attention=TYPE,mlp=TYPE,group=N", in which any part may be left out. Throws InputError.
std::vector<std::string> crossedWithWeights(std::vector<std::string> formats, std::string_view reference,
                                            const std::vector<std::string>& schemes);

}  // namespace kvscope
