#include <algorithm>
#include <cmath>
#include <format>
#include <ranges>

#include "engine/checkpoint/family_traits.h"
#include "engine/checkpoint/layer_config.h"
#include "engine/checkpoint/rope.h"
#include "kernels/expert_choice.h"
#include "kernels/page_layout.h"

namespace kvscope {
namespace {

constexpr int largestQueryRank = 1 << 14;
constexpr int largestSharedCount = 64;

void requireOneOf(const ConfigFields& config, const char* key, std::initializer_list<std::string_view> values) {
    const auto isGiven = [&](std::string_view json) { return config.equals(key, json); };
    if (config.has(key) && std::ranges::none_of(values, isGiven))
        config.refuseOption(key, std::format("Use a model with {}.", *values.begin()));
}

void readLatentAttention(const ConfigFields& config, ModelDescription& model) {
    LatentShape& latent = model.latent;
    latent = {.queryRank = config.whole("q_lora_rank", 1, largestQueryRank, 0),
              .kvRank = readHeadDim(config, "kv_lora_rank", 512),
              .plainDim = readHeadDim(config, "qk_nope_head_dim", 128),
              .rotatedDim = readHeadDim(config, "qk_rope_head_dim", 64),
              .valueDim = readHeadDim(config, "v_head_dim", 128),
              .interleavedRope = config.flag("rope_interleave", true)};
    const int headDim = latent.kvRank + latent.rotatedDim;
    if (headDim > largestHeadDim && headDim != latentHeadDim) {
        config.refuseOption("kv_lora_rank",
                            std::format("With qk_rope_head_dim it must make at most {} channels, or {}.",
                                        largestHeadDim, latentHeadDim));
    }
    for (LayerDescription& layer : model.layers) {
        layer.kvHeads = 1;
        layer.headDim = headDim;
        layer.scale = static_cast<float>(latentScoreGain(config) / std::sqrt(latent.plainDim + latent.rotatedDim));
        layer.isLatent = true;
    }
}

void readExpertGroups(const ConfigFields& config, Routing& routing, int groupBest) {
    routing.groups = config.whole("n_group", 1, std::min(mostExpertGroups, std::max(1, routing.experts / groupBest)));
    if (routing.experts % routing.groups != 0)
        config.refuseValue("n_group", std::format("a divisor of n_routed_experts ({})", routing.experts));
    routing.keptGroups =
        config.whole("topk_group", divideUp(routing.chosen, routing.experts / routing.groups), routing.groups);
    routing.groupBest = groupBest;
}

void readDeepseek(const ConfigFields& config, ModelDescription& model) {
    for (const char* key : {"attention_bias", "mlp_bias"}) requireOneOf(config, key, {"false"});
    requireOneOf(config, "moe_layer_freq", {"1"});
    readLatentAttention(config, model);

    ExpertsDescription& experts = model.experts;
    experts.routing = readRouting(config, "n_routed_experts", "num_experts_per_tok");
    experts.routing.normalizes = config.flag("norm_topk_prob", false);
    experts.routing.scale = static_cast<float>(config.number("routed_scaling_factor", 0, 1e4));
    experts.size = config.whole("moe_intermediate_size", 1, largestIntermediateSize);
    const int sharedSize = experts.size * config.whole("n_shared_experts", 0, largestSharedCount, 0);
    for (LayerDescription& layer :
         model.layers | std::views::drop(config.whole("first_k_dense_replace", 0, mostLayers))) {
        layer.hasExperts = true;
        layer.mlpSize = sharedSize;
    }
}

}  // namespace

void readDeepseekV2(const ConfigFields& config, ModelDescription& model) {
    requireOneOf(config, "scoring_func", {R"("softmax")"});
    requireOneOf(config, "topk_method", {R"("greedy")", R"("group_limited_greedy")"});
    // Transformers would pass over these two.
    requireOneOf(config, "norm_topk_prob", {"false"});
    requireOneOf(config, "rope_interleave", {"true"});
    readDeepseek(config, model);
    if (config.equals("topk_method", R"("group_limited_greedy")")) readExpertGroups(config, model.experts.routing, 1);
}

void readDeepseekV3(const ConfigFields& config, ModelDescription& model) {
    requireOneOf(config, "scoring_func", {R"("sigmoid")"});
    requireOneOf(config, "topk_method", {R"("noaux_tc")"});
    readDeepseek(config, model);
    model.experts.routing.sigmoid = true;
    model.experts.choiceBias = true;
    readExpertGroups(config, model.experts.routing, 2);
}

}  // namespace kvscope
