#pragma once

#include <string_view>

// Files of resources/, compiled into the executable.
namespace kvscope::resources {

std::string_view presets();
std::string_view defaultText();

}  // namespace kvscope::resources
