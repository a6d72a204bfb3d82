#pragma once

#include <CLI/App.hpp>

namespace kvscope {

void addCapacity(CLI::App& app);

}  // namespace kvscope
