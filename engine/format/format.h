#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "kernels/page_layout.h"

namespace kvscope {

struct Preset {
    std::string name;
    std::string about;
    Quantizer quantizer;
};

// The rows of resources/presets.json.
std::span<const Preset> presets();

// How a cache stores K and V.
struct Format {
    std::string name;  // as typed
    std::array<Quantizer, sideCount> sides;
};

// A preset's name, or "k=NAME,v=NAME", in any letter case. Throws InputError, with the nearest name, for others.
Format parseFormat(std::string_view typed);

// Throws InputError, with the formats that fit, if a group does not divide the head size.
PageLayout layoutOf(const Format& format, int heads, int headDim, int pageTokens);

// Scales and offsets included.
double bitsPerValue(const Quantizer& quantizer, int headDim);

}  // namespace kvscope
