#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/format/axes.h"
#include "engine/format/layer_list.h"
#include "engine/format/presets.h"
#include "engine/format/weight_scheme.h"

namespace kvscope {

// One line of a plan.
struct PlannedLayers {
    std::string name;  // of the format, as typed
    LayerList layers;
    LayerFormat format;
};

// A format as the user names it, for any model.
struct Format {
    std::string name;  // as typed
    Paging paging;
    LayerFormat usual;  // of the layers that nothing below names
    LayerList skipped;
    int skippedEnds = 0;  // layers at each end, up to half of all
    std::vector<PlannedLayers> planned;
    int layerCount = 0;  // that a plan was written for; 0 for any
    WeightScheme weights;

    // Throws InputError if it names a layer that the model does not have.
    std::vector<LayerFormat> layers(int count) const;
};

// K and V in the model's type, as in a layer that is skipped.
LayerFormat unquantizedLayer();

// Throws InputError, with the nearest name for an unknown one, and for a combination of axes that makes no sense.
Format parseFormat(std::string_view typed);

// Throws InputError for a format that rounds weights, which `command` has no use for.
void requireCacheOnly(const Format& format, std::string_view command);

// The preset that a valid format is, or null: what is said of a preset holds only while no axis is added.
const Preset* presetOf(std::string_view typed);

// Whether the name is the path of a plan.
bool isPlanFile(std::string_view typed);

// The layer with the model's types filled in, and each Hadamard size settled (1 where it is left out). Throws
// InputError, with what would fit, if a group or a rotation does not divide the head size.
LayerFormat fitted(const LayerFormat& layer, std::string_view formatName, int headDim, Scalar modelType);

// Scales and offsets included.
double bitsPerValue(const Quantizer& quantizer, int headDim);
// The mean of K and V. A layer that is not fitted counts as that of a 16-bit model.
double bitsPerValue(const LayerFormat& layer, int headDim);

}  // namespace kvscope
