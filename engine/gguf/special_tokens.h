#pragma once

#include "engine/gguf/gguf_metadata.h"

// The tokens that have a role in a GGUF file. All of these throw InputError.
namespace kvscope {

constexpr std::string_view ggufTokensKey = "tokenizer.ggml.tokens";

// `role` is as in the metadata's keys: "bos", "eos", "unknown" and so on.
std::optional<int32_t> ggufTokenFor(const GgufMetadata& metadata, std::string_view role);

// The file has room for few, so as in llama.cpp the usual ends of a turn count too, by their texts.
std::vector<int32_t> ggufEndTokens(const GgufMetadata& metadata);

}  // namespace kvscope
