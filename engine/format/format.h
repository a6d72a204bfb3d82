#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/format/axes.h"

namespace kvscope {

// A format as the user names it, for any model.
struct Format {
    std::string name;  // as typed
    Paging paging;

    // Throws InputError if it names a layer that the model does not have.
    std::vector<LayerFormat> layers(int count) const;
};

// Throws InputError, with the nearest name for an unknown one, and for a combination of axes that makes no sense.
Format parseFormat(std::string_view typed);

// The layer with the model's types filled in, and each Hadamard size settled (1 where it is left out). Throws
// InputError, with what would fit, if a group or a rotation does not divide the head size.
LayerFormat fitted(const LayerFormat& layer, std::string_view formatName, int headDim, Scalar modelType);

// Scales and offsets included.
double bitsPerValue(const Quantizer& quantizer, int headDim);

}  // namespace kvscope
