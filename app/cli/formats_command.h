#pragma once

#include <CLI/App.hpp>

namespace kvscope {

void addFormats(CLI::App& app);

}  // namespace kvscope
