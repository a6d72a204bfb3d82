#pragma once

#include <nlohmann/json_fwd.hpp>

#include "engine/gguf/gguf_metadata.h"

namespace kvscope::tokenizer {

// A GGUF file's tokenizer in the form of tokenizer.json, set to give llama.cpp's tokens. Throws InputError.
nlohmann::json describeGgufTokenizer(const GgufMetadata& metadata);

}  // namespace kvscope::tokenizer
