#pragma once

#include <string>

#include "engine/tokenizer/setting.h"

namespace kvscope::tokenizer {

// Patterns in tokenizer.json are written for Oniguruma. Gives the PCRE2 pattern of the same meaning, and refuses
// syntax that the two read differently and that has no translation here.
std::string toPcre2Syntax(const Setting& pattern);

}  // namespace kvscope::tokenizer
