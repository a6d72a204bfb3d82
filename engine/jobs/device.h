#pragma once

#include "engine/records/compare_request.h"
#include "kernels/backend.h"

namespace kvscope {

struct Device {
    std::unique_ptr<Backend> backend;
    Scalar compute = Scalar::F32;
    std::vector<std::string> notes;  // where it differs from what the user may expect, and why

    std::string computeName() const { return compute == Scalar::Bf16 ? "bf16" : "f32"; }
};

// Throws InputError if "cuda" is asked for and cannot be had; "auto" then takes the CPU and notes the reason.
Device openDevice(const DeviceRequest& request);

struct MemoryNeed {
    std::string purpose;
    double bytes = 0;
};

// Throws InputError, with each need and the advice, unless they all fit together.
void requireMemory(const Backend& backend, std::vector<MemoryNeed> needs, std::string_view advice);

}  // namespace kvscope
