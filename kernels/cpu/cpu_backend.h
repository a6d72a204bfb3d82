#pragma once

#include "kernels/backend.h"

namespace kvscope {

// With `threads` 0 it uses every core that the process may run on.
std::unique_ptr<Backend> openCpuBackend(int threads);

}  // namespace kvscope
