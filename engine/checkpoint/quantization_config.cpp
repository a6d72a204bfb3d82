#include "engine/checkpoint/quantization_config.h"

#include <algorithm>
#include <format>

#include "engine/support/wording.h"

namespace kvscope {
namespace {

using Method = WeightQuantization::Method;

constexpr std::string_view useReadable =
    "Use the model's unquantized checkpoint, or one in FP8, GPTQ, AWQ, compressed-tensors, MXFP4 or GGUF form.";
constexpr int largestBlock = 1 << 24;

void refuseAnyOf(const ConfigFields& fields, std::initializer_list<const char*> keys) {
    for (const char* key : keys) {
        if (fields.has(key) && !fields.equals(key, "{}")) fields.refuseOption(key, useReadable);
    }
}

// Its value in lower case. An absent field counts as the first of the known ones.
std::string oneOf(const ConfigFields& fields, const char* key, std::initializer_list<std::string_view> known) {
    std::string value = lowerCase(fields.text(key, std::string(*known.begin())));
    if (!std::ranges::contains(known, value)) fields.refuseOption(key, useReadable);
    return value;
}

void readBlock(const ConfigFields& fields, const char* key, PackingRule& rule) {
    const std::vector<int> sides = fields.wholes(key);
    if (sides.size() != 2 || std::ranges::min(sides) < 1 || std::ranges::max(sides) > largestBlock)
        fields.refuseValue(key, "a list of two sizes");
    rule.blockRows = sides[0];
    rule.blockColumns = sides[1];
}

// -1 stands for a whole row.
int groupSizeOf(const ConfigFields& fields, int fallback) {
    return std::max(0, fields.whole("group_size", -1, largestBlock, fallback));
}

InputScheme dynamicFp8Inputs(int group) {
    return {group == 0 ? "fp8 with a scale for each token" : std::format("fp8 in groups of {}", group),
            {RoundedType::Fp8, group}};
}

WeightQuantization readFp8(const ConfigFields& quantization) {
    oneOf(quantization, "expert_dtype", {"fp8"});
    PackingRule rule;
    if (quantization.has("weight_block_size")) readBlock(quantization, "weight_block_size", rule);
    const bool isStatic = oneOf(quantization, "activation_scheme", {"dynamic", "static"}) == "static";
    rule.inputs = isStatic ? staticFp8Inputs() : dynamicFp8Inputs(rule.blockColumns);
    return {Method::Fp8, "FP8", {rule}};
}

WeightQuantization readGptq(const ConfigFields& quantization) {
    const char* formatKey = quantization.has("checkpoint_format") ? "checkpoint_format" : "format";
    const bool isFirst = oneOf(quantization, formatKey, {"gptq", "gptq_v2"}) == "gptq";
    if (quantization.flag("is_marlin_format", false)) quantization.refuseOption("is_marlin_format", useReadable);
    oneOf(quantization, "pack_dtype", {"int32"});
    refuseAnyOf(quantization, {"adapter"});
    const auto ruleOf = [](const ConfigFields& fields, int bits, int group) {
        return PackingRule{fields.whole("bits", 2, 8, bits), false, true, 1, groupSizeOf(fields, group)};
    };
    std::vector rules{ruleOf(quantization, 4, 128)};
    // GPTQModel lets some layers differ.
    const ConfigFields exceptions = quantization.object("dynamic");
    for (const std::string& layers : exceptions.keys())
        rules.push_back(ruleOf(exceptions.object(layers), rules.front().bits, rules.front().blockColumns));
    return {Method::Gptq, "GPTQ", rules, isFirst ? 1 : 0};
}

WeightQuantization readAwq(const ConfigFields& quantization) {
    for (const char* key : {"version", "format"}) oneOf(quantization, key, {"gemm"});
    if (quantization.equals("backend", R"("llm-awq")")) quantization.refuseOption("backend", useReadable);
    if (quantization.whole("bits", 1, 32, 4) != 4) quantization.refuseOption("bits", useReadable);
    if (!quantization.flag("zero_point", true)) quantization.refuseOption("zero_point", useReadable);
    return {Method::Awq, "AWQ", {{4, false, true, 1, groupSizeOf(quantization, 128)}}};
}

InputScheme readInputs(const ConfigFields& inputs) {
    if (inputs.keys().empty()) return {};
    const int bits = inputs.whole("num_bits", 1, 32, 8);
    const bool isFloat = oneOf(inputs, "type", {"int", "float"}) == "float";
    const int group = groupSizeOf(inputs, 0);
    const bool isStatic = !inputs.has("dynamic") || inputs.equals("dynamic", "false");
    const bool isSymmetric = inputs.flag("symmetric", true);
    const std::string strategy = lowerCase(inputs.text("strategy", group > 0  ? "group"
                                                                   : isStatic ? "tensor"
                                                                              : "token"));
    std::string words = std::format("{}{}{} ", isSymmetric ? "" : "asymmetric ", isFloat ? "fp" : "int", bits);
    words += group > 0  ? std::format("in groups of {}", group)
             : isStatic ? "with calibrated scales"
                        : std::format("with a scale for each {:.20}", strategy);
    const bool hasKnownScales = isStatic ? strategy == "tensor" : strategy == "token" || strategy == "group";
    if (bits != 8 || !isSymmetric || !hasKnownScales || inputs.equals("scale_dtype", R"("torch.uint8")"))
        return {words};
    return {words, {isFloat ? RoundedType::Fp8 : RoundedType::Int8, group}, isStatic};
}

PackingRule readRule(const ConfigFields& group) {
    const ConfigFields weights = group.object("weights");
    PackingRule rule{.bits = weights.whole("num_bits", 1, 32, 8),
                     .isFloat = oneOf(weights, "type", {"int", "float"}) == "float",
                     .hasZeroPoints = !weights.flag("symmetric", true),
                     .blockRows = 1,
                     .blockColumns = groupSizeOf(weights, 0),
                     .inputs = readInputs(group.object("input_activations"))};
    if (rule.isFloat ? rule.bits != 4 && rule.bits != 8 : rule.bits > 8) weights.refuseOption("num_bits", useReadable);
    if (rule.isFloat && rule.hasZeroPoints) weights.refuseOption("symmetric", useReadable);
    if (oneOf(weights, "strategy", {"tensor", "channel", "group", "tensor_group", "block"}) == "block")
        readBlock(weights, "block_structure", rule);
    return rule;
}

// llm-compressor writes the scheme of Q, K and V as the input activations of the attention module.
bool targetsAttention(const ConfigFields& group) {
    const auto isAttention = [](const std::string& name) { return name.ends_with("Attention"); };
    return group.has("targets") && std::ranges::all_of(group.texts("targets"), isAttention);
}

// The spelling of compressed-tensors, which ModelOpt shares.
std::vector<PackingRule> readGroups(const ConfigFields& quantization) {
    refuseAnyOf(quantization, {"transform_config"});
    oneOf(quantization.object("sparsity_config"), "format", {"dense"});
    std::vector<PackingRule> rules;
    const ConfigFields groups = quantization.object("config_groups");
    for (const std::string& name : groups.keys()) {
        const ConfigFields group = groups.object(name);
        refuseAnyOf(group, {"output_activations"});
        if (group.object("weights").keys().empty()) {
            if (!targetsAttention(group)) refuseAnyOf(group, {"input_activations"});
            continue;
        }
        oneOf(group.has("format") ? group : quantization, "format",
              {"naive-quantized", "int-quantized", "float-quantized", "pack-quantized", "mixed-precision",
               "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized"});
        rules.push_back(readRule(group));
    }
    return rules;
}

WeightQuantization readModelOpt(const ConfigFields& quantization) {
    const ConfigFields holder = quantization.has("quant_algo") ? quantization : quantization.object("quantization");
    if (!holder.has("quant_algo")) return {Method::ModelOpt, "ModelOpt", readGroups(quantization)};
    const std::string algorithm =
        oneOf(holder, "quant_algo", {"fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "nvfp4"});
    PackingRule rule{.inputs = algorithm == "fp8" ? staticFp8Inputs() : dynamicFp8Inputs(0)};
    if (algorithm == "fp8_pb_wo") rule = {.blockRows = 128, .blockColumns = 128};
    if (algorithm == "nvfp4") rule = {.bits = 4, .blockRows = 1, .blockColumns = 16, .inputs = {"fp4 in groups of 16"}};
    return {Method::ModelOpt, "ModelOpt", {rule}};
}

// Quark writes the cache's scheme as the output tensors of the K and V projections.
void checkQuark(const ConfigFields& quantization) {
    refuseAnyOf(quantization.object("global_quant_config"), {"weight", "input_tensors", "output_tensors"});
    for (const char* key : {"layer_quant_config", "layer_type_quant_config"}) {
        const ConfigFields layers = quantization.object(key);
        for (const std::string& name : layers.keys()) refuseAnyOf(layers.object(name), {"weight", "input_tensors"});
    }
}

WeightQuantization readMethod(const ConfigFields& config, const char* key) {
    const ConfigFields quantization = config.object(key);
    const std::string method = lowerCase(quantization.text("quant_method", ""));
    if (method == "fp8") return readFp8(quantization);
    if (method == "gptq") return readGptq(quantization);
    if (method == "awq") return readAwq(quantization);
    if (method == "mxfp4") return {Method::Mxfp4, "MXFP4", {{.bits = 4, .blockRows = 1, .blockColumns = 32}}};
    if (method == "compressed-tensors") return {Method::CompressedTensors, method, readGroups(quantization)};
    if (method.starts_with("modelopt")) return readModelOpt(quantization);
    if (method.empty()) config.refuseOption(key, useReadable);
    if (method != "quark") quantization.refuseOption("quant_method", useReadable);
    checkQuark(quantization);
    return {};
}

}  // namespace

InputScheme staticFp8Inputs() {
    return {"fp8 with calibrated scales", {RoundedType::Fp8}, true};
}

WeightQuantization readWeightQuantization(const ConfigFields& config) {
    WeightQuantization found;
    for (const ConfigFields& holder : {config, config.object("text_config")}) {
        for (const char* key : {"quantization_config", "compression_config", "quantization"}) {
            if (holder.object(key).keys().empty()) continue;
            WeightQuantization read = readMethod(holder, key);
            if (found.rules.empty() && !read.rules.empty()) found = std::move(read);
        }
    }
    return found;
}

}  // namespace kvscope
