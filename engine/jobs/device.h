#pragma once

#include "engine/records/compare_request.h"
#include "engine/records/records.h"
#include "kernels/backend.h"

namespace kvscope {

struct Device {
    std::unique_ptr<Backend> backend;
    Scalar compute = Scalar::F32;
    std::vector<std::string> notes;  // where it differs from what the user may expect, and why

    std::string computeName() const { return compute == Scalar::Bf16 ? "bf16" : "f32"; }
};

// "cpu" or "cuda". Throws std::runtime_error with the reason, in lower case.
std::unique_ptr<Backend> openBackend(std::string_view device, int threads);

// Throws InputError if "cuda" is asked for and cannot be had; "auto" then takes the CPU and notes the reason.
Device openDevice(const DeviceRequest& request);

// What a back end's libraries take for themselves.
inline MemoryNeed libraryNeed() {
    return {"libraries", 256 << 20};
}

// The free memory that these needs and the libraries leave.
double roomBeside(const Backend& backend, std::span<const MemoryNeed> needs);

// Throws InputError, with each need and the advice, unless they all fit together.
void requireMemory(const Backend& backend, std::vector<MemoryNeed> needs, std::string_view advice);

}  // namespace kvscope
