#include "engine/checkpoint/quantization_config.h"

#include <algorithm>

#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr std::string_view useUnquantized =
    "Use the model's unquantized checkpoint (bf16, fp16 or f32), or one that quantizes only its KV cache.";

void refuseAnyOf(const ConfigFields& fields, std::initializer_list<const char*> keys) {
    for (const char* key : keys) {
        if (fields.has(key) && !fields.equals(key, "{}")) fields.refuseOption(key, useUnquantized);
    }
}

// llm-compressor writes the scheme of Q, K and V as the input activations of the attention module.
bool targetsAttention(const ConfigFields& group) {
    const auto isAttention = [](const std::string& name) { return name.ends_with("Attention"); };
    return group.has("targets") && std::ranges::all_of(group.texts("targets"), isAttention);
}

// The spelling of compressed-tensors, which ModelOpt shares.
void checkGroups(const ConfigFields& quantization) {
    refuseAnyOf(quantization, {"quant_algo", "sparsity_config", "transform_config"});
    refuseAnyOf(quantization.object("quantization"), {"quant_algo"});
    const ConfigFields groups = quantization.object("config_groups");
    for (const std::string& name : groups.keys()) {
        const ConfigFields group = groups.object(name);
        refuseAnyOf(group, {"weights", "output_activations"});
        if (!targetsAttention(group)) refuseAnyOf(group, {"input_activations"});
    }
}

// Quark writes the cache's scheme as the output tensors of the K and V projections.
void checkQuark(const ConfigFields& quantization) {
    refuseAnyOf(quantization.object("global_quant_config"), {"weight", "input_tensors", "output_tensors"});
    for (const char* key : {"layer_quant_config", "layer_type_quant_config"}) {
        const ConfigFields layers = quantization.object(key);
        for (const std::string& name : layers.keys()) refuseAnyOf(layers.object(name), {"weight", "input_tensors"});
    }
}

}  // namespace

void refuseQuantizedWeights(const ConfigFields& config) {
    for (const char* key : {"quantization_config", "compression_config", "quantization"}) {
        const ConfigFields quantization = config.object(key);
        if (quantization.keys().empty()) continue;
        const std::string method = lowerCase(quantization.text("quant_method", ""));
        if (method == "compressed-tensors" || method.starts_with("modelopt")) {
            checkGroups(quantization);
        } else if (method == "quark") {
            checkQuark(quantization);
        } else {
            config.refuseOption(key, useUnquantized);
        }
    }
}

}  // namespace kvscope
