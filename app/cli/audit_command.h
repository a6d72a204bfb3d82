#pragma once

#include <CLI/App.hpp>

namespace kvscope {

void addAudit(CLI::App& app);

}  // namespace kvscope
