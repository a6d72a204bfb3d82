#pragma once

#include "engine/checkpoint/model_description.h"
#include "engine/gguf/gguf_header.h"

namespace kvscope {

// Without the tensors' bytes, it lacks the RoPE scaling that is one of them. Throws InputError.
ModelDescription describeGgufModel(const GgufHeader& header);

}  // namespace kvscope
