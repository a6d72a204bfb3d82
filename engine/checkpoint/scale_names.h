#pragma once

#include <array>

// What exporters call an attention layer's scales, after its prefix. Of two in one layer, the earlier one counts.
namespace kvscope {

inline constexpr std::array keyScaleNames{"k_scale",        "kv_scale",           "attn.k_scale",
                                          "k_proj.k_scale", "qkv_proj.k_scale",   "qkqkv_proj.k_scale",
                                          "k_cache.scale",  "k_proj.output_scale"};
inline constexpr std::array valueScaleNames{
    "v_scale",       "attn.v_scale",       "v_proj.v_scale", "qkv_proj.v_scale", "qkqkv_proj.v_scale",
    "v_cache.scale", "v_proj.output_scale"};
inline constexpr std::array queryScaleNames{"q_scale", "attn.q_scale", "q.scale", "q_proj.output_scale"};
inline constexpr std::array unreadScaleNames{"k_zero_point",   "v_zero_point", "q_zero_point",
                                             "q_proj.q_scale", "prob_scale",   "prob_output_scale"};

}  // namespace kvscope
