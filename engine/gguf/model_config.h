#pragma once

#include <nlohmann/json_fwd.hpp>

#include "engine/gguf/gguf_header.h"

namespace kvscope {

// Refuses, by name, an architecture or a tensor type that KVScope does not run.
void requireRunnable(const GgufHeader& header);

std::string_view architectureOf(const GgufMetadata& metadata);
// Without those that only predict further tokens, which follow them.
int layerCountOf(const GgufMetadata& metadata);

// The config.json that transformers would have for this model, but for what rope_freqs holds. Throws InputError.
nlohmann::json configOf(const GgufHeader& header);

}  // namespace kvscope
