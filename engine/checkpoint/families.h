#pragma once

#include <cstdint>
#include <string_view>

#include "engine/checkpoint/config_fields.h"
#include "engine/checkpoint/model_description.h"

namespace kvscope {

// A trait that a family always has, never has, or has if the config's flag `key` is set.
struct Trait {
    bool always = false;
    const char* key = nullptr;

    bool isOn(const ConfigFields& config) const { return always || (key != nullptr && config.flag(key, false)); }
};

// Which layers do not attend to everything, when the config has no layer_types.
enum class LayerPattern : uint8_t {
    None,
    AllSlide,           // if sliding_window is not null
    AllSlideIfAsked,    // and use_sliding_window is set
    UpperSlideIfAsked,  // from max_window_layers on
    MostSlide,          // all but the last of each period
    MostRecur,
};

// How a model_type reads its config.
struct Family {
    std::string_view name;
    // A JSON object: the transformers library's defaults. An option that is named here counts as implemented.
    std::string_view defaults;
    Trait qkvBias{};
    Trait outputBias{};
    Trait mlpBias{};
    bool headNorms = false;
    LayerPattern pattern = LayerPattern::None;
    const char* periodKey = "full_attention_interval";
    const char* activationKey = "hidden_act";
    bool endsInFullLayer = false;  // whatever the pattern and layer_types say
    bool partialRope = false;
    bool ropeByLayerType = false;
    // Reads what else the family has. The layers' heads and windows are known by then, but not their RoPE.
    void (*readTraits)(const ConfigFields&, ModelDescription&) = nullptr;
};

// The text model of a config, which may be that of a multimodal one.
struct TextModel {
    const Family& family;
    ConfigFields config;  // with the family's defaults
};

// Refuses unknown families, and the options that would change the arithmetic. Throws InputError.
TextModel textModelOf(const ConfigFields& file);

}  // namespace kvscope
