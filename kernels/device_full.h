#pragma once

#include <new>
#include <stdexcept>

namespace kvscope {

// Tells the GPU's lack of memory from the host's, which has another cure.
class DeviceFull : public std::bad_alloc {};

// A call that this card cannot run, though it stays fit for others.
class BeyondDevice : public std::runtime_error {
public:
    using runtime_error::runtime_error;
};

}  // namespace kvscope
