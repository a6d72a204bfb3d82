#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/model_description.h"
#include "kernels/page_layout.h"

namespace kvscope {

// The scales that a checkpoint holds for one layer. Each is empty, or one value, or one for each KV head.
struct GivenScales {
    std::array<std::vector<float>, sideCount> sides;
    std::vector<float> queries;
    bool readByTgi = false;
    // Why they cannot be used, if so; all are then empty. It is the InputError of a format that asks for them.
    std::string fault;
    // Of a calibration text, by KV head: the largest magnitudes of K and V, and those of Q. Empty if there was none.
    std::array<std::vector<float>, sideCount> peaks{};
    std::vector<float> queryPeaks{};
    std::vector<float> sinkLogits{};  // by query head, of a layer that has sinks
};

// The values of the tensor with this name, if the checkpoint has it.
using ScaleLookup = std::function<std::optional<std::vector<float>>(const std::string& name)>;

// As vLLM loads them. `prefix` is that of the layer's attention, such as "model.layers.0.self_attn.". Every name that
// an exporter writes is looked up, also those whose values no engine reads.
GivenScales readGivenScales(const ScaleLookup& lookUp, const std::string& prefix, const LayerDescription& layer);

}  // namespace kvscope
