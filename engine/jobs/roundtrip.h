#pragma once

#include "engine/records/compare_request.h"

namespace kvscope {

struct RoundtripRequest {
    std::string format;
    std::string inPath;
    std::string outPath;
    DeviceRequest device;
};

// Stores the tensors k and v, [tokens, heads, dim], in a cache as one prompt, and writes what it reads back, as f32.
// Returns whether that differs from them.
bool roundtrip(const RoundtripRequest& request);

}  // namespace kvscope
