#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "engine/checkpoint/config_fields.h"

namespace kvscope {

// A trait that a family always has, never has, or has if the config's flag `key` is set.
struct Trait {
    bool always = false;
    const char* key = nullptr;

    bool isOn(const ConfigFields& config) const { return always || (key != nullptr && config.flag(key, false)); }
};

// Which layers slide when the config has no layer_types.
enum class Sliding : uint8_t {
    Never,
    AllLayers,    // if sliding_window is not null
    UpperLayers,  // from max_window_layers on, if use_sliding_window is set
};

// How a model_type reads its config. The defaults are those of the transformers library.
struct Family {
    std::string_view name;
    Trait qkvBias{};
    Trait outputBias{};
    Trait mlpBias{};
    bool headNorms = false;
    Sliding sliding = Sliding::Never;
    std::optional<int> defaultKvHeads{};  // none: as many as query heads
    std::optional<int> defaultHeadDim{};  // none: hidden size / query heads
    int defaultPositions = 0;
    std::optional<int> defaultEndToken{};
};

// Both throw InputError.
const Family& familyOf(const ConfigFields& config);
// Refuses the options that would change the arithmetic of any family.
void refuseUnimplementedOptions(const ConfigFields& config);

}  // namespace kvscope
