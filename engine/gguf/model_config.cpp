#include "engine/gguf/model_config.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <ranges>

#include "engine/gguf/special_tokens.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

using nlohmann::json;

constexpr int mostGgufLayers = 1024;

// Each public method adds what its architecture has beyond Llama's settings.
class ConfigWriter {
public:
    explicit ConfigWriter(const GgufHeader& header)
        : m_metadata(header.metadata), m_tensors(header.tensors), m_layers(layerCountOf(m_metadata)) {}

    json write(std::string_view modelType, void (ConfigWriter::*addOwn)()) && {
        m_config["model_type"] = modelType;
        addCommon();
        (this->*addOwn)();
        if (!m_config.contains("num_key_value_heads"))
            m_config["num_key_value_heads"] = whole("attention.head_count_kv", whole("attention.head_count"));
        if (!m_config.contains("intermediate_size") && whole("feed_forward_length", 0) > 0)
            m_config["intermediate_size"] = whole("feed_forward_length");
        return std::move(m_config);
    }

    void llama() {
        m_config["attention_bias"] = m_tensors.contains("blk.0.attn_q.bias");
        m_config["mlp_bias"] = m_tensors.contains("blk.0.ffn_up.bias");
        if (whole("expert_count", 0) == 0) return;
        m_config["model_type"] = "mixtral";
        addExperts("num_local_experts");
    }

    void qwen2() {}

    void qwen3() { m_config["attention_bias"] = m_tensors.contains("blk.0.attn_q.bias"); }

    void qwen3Moe() {
        qwen3();
        addExperts("num_experts");
        m_config["moe_intermediate_size"] = expertSize();
        m_config["norm_topk_prob"] = true;
    }

    void qwen35() {
        const int valueHeads = whole("ssm.time_step_rank");
        m_config["linear_conv_kernel_dim"] = whole("ssm.conv_kernel");
        m_config["linear_num_key_heads"] = whole("ssm.group_count");
        m_config["linear_key_head_dim"] = whole("ssm.state_size");
        m_config["linear_num_value_heads"] = valueHeads;
        m_config["linear_value_head_dim"] = whole("ssm.inner_size") / std::max(valueHeads, 1);
        const std::string_view listed = "attention.recurrent_layers";
        setLayerTypes(has(listed) ? perLayer(listed) : allButEach(whole("full_attention_interval", 4)),
                      "linear_attention");
    }

    void qwen35Moe() {
        qwen35();
        qwen3Moe();
        m_config["shared_expert_intermediate_size"] = whole("expert_shared_feed_forward_length");
    }

    void gemma3() {
        addGemma(whole("attention.sliding_window", 0) > 0 ? slidingLayers(6) : allButEach(1));
        // The file does not hold the scale of the scores. Only the 27B model has another than its head size gives.
        constexpr int layersOf27B = 62;
        m_config["query_pre_attn_scalar"] = m_layers == layersOf27B ? usualHeadDim() : headDim();
    }

    void gemma4() {
        const std::vector<double> slides = slidingLayers(6);
        addGemma(slides);
        const size_t firstSliding = std::ranges::max_element(slides) - slides.begin();
        const size_t firstFull = std::ranges::min_element(slides) - slides.begin();
        const std::vector<double> kvHeads = perLayer("attention.head_count_kv");
        const std::vector<double> mlpSizes = perLayer("feed_forward_length");
        m_config["head_dim"] = whole("attention.key_length_swa");
        m_config["global_head_dim"] = headDim();
        m_config["num_key_value_heads"] = kvHeads[firstSliding];
        m_config["num_global_key_value_heads"] = kvHeads[firstFull];
        m_config["attention_k_eq_v"] = !m_tensors.contains(std::format("blk.{}.attn_v.weight", firstFull));
        m_config["num_kv_shared_layers"] = whole("attention.shared_kv_layers", 0);
        m_config["intermediate_size"] = mlpSizes.front();
        m_config["use_double_wide_mlp"] = mlpSizes.back() != mlpSizes.front();
        m_config["hidden_size_per_layer_input"] = whole("embedding_length_per_layer_input", 0);
        m_config["vocab_size_per_layer_input"] = m_config["vocab_size"];
        if (whole("expert_count", 0) == 0) return;
        m_config["enable_moe_block"] = true;
        m_config["num_experts"] = whole("expert_count");
        m_config["top_k_experts"] = whole("expert_used_count");
        m_config["moe_intermediate_size"] = expertSize();
    }

    void gptOss() {
        qwen3();
        addExperts("num_local_experts");
        m_config["intermediate_size"] = expertSize();
        m_config["sliding_window"] = whole("attention.sliding_window");
        setLayerTypes(slidingLayers(2), "sliding_attention");
    }

private:
    std::string key(std::string_view name) const { return std::format("{}.{}", architectureOf(m_metadata), name); }
    bool has(std::string_view name) const { return m_metadata.has(key(name)); }
    int whole(std::string_view name, std::optional<int> fallback = {}) const {
        return m_metadata.whole(key(name), fallback);
    }
    double number(std::string_view name, std::optional<double> fallback = {}) const {
        return m_metadata.number(key(name), fallback);
    }

    std::vector<double> perLayer(std::string_view name) const {
        std::vector<double> values = m_metadata.numbers(key(name));
        if (values.size() != 1 && std::ssize(values) < m_layers) m_metadata.refuse(key(name), "given for each layer");
        values.resize(m_layers, double{values.front()});
        return values;
    }

    // 0 for the last layer of each period, and 1 for the others.
    std::vector<double> allButEach(int period) const {
        std::vector<double> marks(m_layers, 1);
        for (int layer = 0; period > 0 && layer < m_layers; ++layer) marks[layer] = (layer + 1) % period != 0;
        return marks;
    }

    std::vector<double> slidingLayers(int usualPeriod) const {
        const std::string_view name = "attention.sliding_window_pattern";
        return has(name) && m_metadata.count(key(name)) > 1 ? perLayer(name) : allButEach(whole(name, usualPeriod));
    }

    void setLayerTypes(const std::vector<double>& marks, std::string_view marked) {
        for (const double mark : marks) m_config["layer_types"].push_back(mark != 0 ? marked : "full_attention");
    }

    int usualHeadDim() const { return whole("embedding_length") / std::max(whole("attention.head_count"), 1); }
    int headDim() const { return whole("attention.key_length", usualHeadDim()); }

    int expertSize() const {
        if (has("expert_feed_forward_length")) return whole("expert_feed_forward_length");
        return whole("feed_forward_length") / std::max(whole("expert_used_count"), 1);
    }

    void addExperts(const char* countKey) {
        m_config[countKey] = whole("expert_count");
        m_config["num_experts_per_tok"] = whole("expert_used_count");
    }

    void addCommon() {
        const auto embeddings = m_tensors.find("token_embd.weight");
        if (embeddings == m_tensors.end())
            throw InputError("{} has no token_embd.weight. Use the file of a whole model.", m_metadata.source());
        // llama.cpp keeps K and V in f16.
        m_config["dtype"] = embeddings->second.type.scalar() == Scalar::Bf16 ? "bfloat16" : "float16";
        m_config["vocab_size"] = embeddings->second.shape.front();
        m_config["tie_word_embeddings"] = !m_tensors.contains("output.weight");
        m_config["eos_token_id"] = ggufEndTokens(m_metadata);
        m_config["num_hidden_layers"] = m_layers;
        m_config["hidden_size"] = whole("embedding_length");
        m_config["num_attention_heads"] = whole("attention.head_count");
        m_config["head_dim"] = headDim();
        m_config["max_position_embeddings"] = whole("context_length");
        m_config["rms_norm_eps"] = number("attention.layer_norm_rms_epsilon");
        m_config["sliding_window"] = nullptr;
        m_config["rope_parameters"] = rope();
        requireNeutral("attention.value_length", headDim());
        for (const char* name : {"attention.causal", "rope.scaling.attn_factor", "expert_weights_scale"})
            requireNeutral(name, 1);
        for (const char* name : {"attention.max_alibi_bias", "attention.clamp_kqv", "rope.scaling.yarn_log_multiplier"})
            requireNeutral(name, 0);
    }

    void requireNeutral(std::string_view name, double neutral) const {
        if (number(name, neutral) == neutral) return;
        throw InputError("In {}, {} is {:g}, which KVScope does not implement. Use a model in which it is {:g}.",
                         m_metadata.source(), key(name), number(name), neutral);
    }

    json rope() const {
        json parameters{{"rope_type", "default"}, {"rope_theta", number("rope.freq_base", 10000)}};
        parameters["partial_rotary_factor"] = whole("rope.dimension_count", headDim()) / std::max<double>(headDim(), 1);
        const std::string_view type = m_metadata.text(key("rope.scaling.type"), "linear");
        if (type != "none" && type != "linear" && type != "yarn")
            m_metadata.refuse(key("rope.scaling.type"), std::format("none, linear or yarn, not {:.40?}", type));
        const double factor = number("rope.scaling.factor", number("rope.scale_linear", 0));
        if (type == "none" || factor == 0) return parameters;
        parameters["rope_type"] = type;
        parameters["factor"] = factor;
        if (type == "linear") return parameters;
        parameters["original_max_position_embeddings"] =
            whole("rope.scaling.original_context_length", whole("context_length"));
        for (const auto& [name, field] : {std::pair{"rope.scaling.yarn_beta_fast", "beta_fast"},
                                          {"rope.scaling.yarn_beta_slow", "beta_slow"},
                                          {"rope.scaling.yarn_attn_factor", "attention_factor"}}) {
            if (has(name)) parameters[field] = number(name);
        }
        return parameters;
    }

    void addGemma(const std::vector<double>& slides) {
        setLayerTypes(slides, "sliding_attention");
        if (const int window = whole("attention.sliding_window", 0); window > 0) m_config["sliding_window"] = window;
        if (const double cap = number("final_logit_softcapping", 0); cap > 0) m_config["final_logit_softcapping"] = cap;
        const json local{{"rope_type", "default"}, {"rope_theta", number("rope.freq_base_swa", 10000)}};
        m_config["rope_parameters"] = {{"full_attention", rope()}, {"sliding_attention", local}};
    }

    const GgufMetadata& m_metadata;
    const GgufTensors& m_tensors;
    int m_layers;
    json m_config;
};

struct GgufArchitecture {
    std::string_view name;
    std::string_view modelType;
    void (ConfigWriter::*addOwn)();
};

constexpr auto ggufArchitectures = std::to_array<GgufArchitecture>({
    {"llama", "llama", &ConfigWriter::llama},
    {"qwen2", "qwen2", &ConfigWriter::qwen2},
    {"qwen3", "qwen3", &ConfigWriter::qwen3},
    {"qwen3moe", "qwen3_moe", &ConfigWriter::qwen3Moe},
    {"qwen35", "qwen3_5_text", &ConfigWriter::qwen35},
    {"qwen35moe", "qwen3_5_moe_text", &ConfigWriter::qwen35Moe},
    {"qwen3next", "qwen3_next", &ConfigWriter::qwen35Moe},
    {"gemma3", "gemma3_text", &ConfigWriter::gemma3},
    {"gemma4", "gemma4_text", &ConfigWriter::gemma4},
    {"gpt-oss", "gpt_oss", &ConfigWriter::gptOss},
});

const GgufArchitecture& knownArchitectureOf(const GgufMetadata& metadata) {
    const std::string_view kind = metadata.text("general.type", "model");
    if (kind != "model")
        throw InputError("{} is of the type {:.40?}, not a language model. Name the model's file.", metadata.source(),
                         kind);
    const auto* found = std::ranges::find(ggufArchitectures, architectureOf(metadata), &GgufArchitecture::name);
    if (found != ggufArchitectures.end()) return *found;
    throw InputError("{} has the architecture {:.80?}, which KVScope does not run from a GGUF file. It runs {}.",
                     metadata.source(), architectureOf(metadata),
                     joined(ggufArchitectures | std::views::transform(&GgufArchitecture::name), ", "));
}

}  // namespace

std::string_view architectureOf(const GgufMetadata& metadata) {
    return metadata.text("general.architecture");
}

int layerCountOf(const GgufMetadata& metadata) {
    const std::string key = std::format("{}.block_count", architectureOf(metadata));
    const int layers =
        metadata.whole(key) - metadata.whole(std::format("{}.nextn_predict_layers", architectureOf(metadata)), 0);
    if (layers < 1 || layers > mostGgufLayers) metadata.refuse(key, std::format("from 1 to {}", mostGgufLayers));
    return layers;
}

void requireRunnable(const GgufHeader& header) {
    knownArchitectureOf(header.metadata);
    for (const auto& [name, tensor] : header.tensors) {
        if (tensor.type.blockValues() > 0) continue;
        throw InputError("The tensor {:.80} in {} has the type {}, which KVScope does not decode. Use a file of {}.",
                         name, header.metadata.source(), tensor.type.name(), decodableTensorTypes());
    }
}

json configOf(const GgufHeader& header) {
    requireRunnable(header);
    const GgufArchitecture& architecture = knownArchitectureOf(header.metadata);
    return ConfigWriter(header).write(architecture.modelType, architecture.addOwn);
}

}  // namespace kvscope
