#pragma once

#include <new>

namespace kvscope {

// Tells the GPU's lack of memory from the host's, which has another cure.
class DeviceFull : public std::bad_alloc {};

}  // namespace kvscope
