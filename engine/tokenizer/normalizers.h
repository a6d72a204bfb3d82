#pragma once

#include <vector>

#include "engine/tokenizer/piece.h"
#include "engine/tokenizer/setting.h"

namespace kvscope::tokenizer {

// Each of these steps makes one piece of one piece.
std::vector<Step> readNormalizers(const Setting& normalizer);

}  // namespace kvscope::tokenizer
