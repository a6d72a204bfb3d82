#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "kernels/page_layout.h"

// Which KV scales a checkpoint carries. It needs only the config's counts and the tensors' names, so it also reads
// families and quantized weights that KVScope cannot run.
namespace kvscope {

struct CarriedScale {
    std::string name;  // after the attention's prefix; empty if there is none
    std::vector<float> values{};
};

struct LayerScales {
    int layer = 0;
    std::array<CarriedScale, sideCount> sides{};
};

struct ScaleFinding {
    // The gravest first.
    enum class Kind : uint8_t { Unusable, Unmatched, Missing, Misnamed };

    Kind kind = Kind::Unusable;
    std::optional<Side> side;
    std::optional<int> layer;
    std::optional<int> head;
    std::string text;
    std::string fix;
};

struct ScaleAudit {
    std::vector<LayerScales> layers;  // those that write a KV cache
    std::vector<ScaleFinding> findings;

    bool carriesScales() const;
};

// Throws InputError for a config or a weights file that cannot be read.
ScaleAudit auditScales(const std::filesystem::path& folder);

}  // namespace kvscope
