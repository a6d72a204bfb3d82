#pragma once

#include "kernels/backend.h"

// The CUDA back end is a module that is loaded at run time, so that one build works with and without a GPU.
namespace kvscope {

constexpr const char* cudaModuleFile = "libkvscope-cuda.so";
constexpr const char* cudaModuleEntry = "kvscopeOpenCuda";

// Opens the first visible GPU; the caller owns the result. Throws std::runtime_error with the reason if it cannot.
extern "C" __attribute__((visibility("default"))) Backend* kvscopeOpenCuda();

}  // namespace kvscope
