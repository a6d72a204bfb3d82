#pragma once

#include <CLI/App.hpp>

#include "app/options/exit_status.h"

namespace kvscope {

void addResume(CLI::App& app, ExitStatus& status);

}  // namespace kvscope
