#pragma once

#include <string>
#include <string_view>

namespace kvscope {

// Puts U+FFFD in place of bytes that are not UTF-8, which paths and the names in a run may hold.
std::string validUtf8(std::string_view text);

}  // namespace kvscope
