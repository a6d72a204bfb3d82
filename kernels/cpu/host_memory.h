#pragma once

#include <filesystem>

#include "kernels/backend.h"

namespace kvscope::cpu {

constexpr size_t cacheLineBytes = 64;

// Aligned to a cache line. Large blocks take up memory only as they are written. Throws std::bad_alloc.
Buffer allocateZeroed(size_t bytes);

// What the process can still take: the least of the system's available memory, the room in each control group that
// holds it, and the room in its address space. `root` is where proc/ and sys/ lie.
size_t availableBytes(const std::filesystem::path& root = "/");

}  // namespace kvscope::cpu
