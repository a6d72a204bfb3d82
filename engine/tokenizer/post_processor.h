#pragma once

#include <cstdint>
#include <vector>

#include "engine/tokenizer/setting.h"

namespace kvscope::tokenizer {

// The special tokens that go around every text.
struct Framing {
    std::vector<int32_t> before;
    std::vector<int32_t> after;
};

Framing readPostProcessor(const Setting& postProcessor);

}  // namespace kvscope::tokenizer
