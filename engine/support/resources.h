#pragma once

#include <string_view>

// Files of resources/, compiled into the executable.
namespace kvscope::resources {

std::string_view presets();
std::string_view defaultText();
constexpr std::string_view defaultTextName = "built-in text";
std::string_view reportTemplate();

}  // namespace kvscope::resources
