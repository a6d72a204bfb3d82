#pragma once

#include <algorithm>
#include <filesystem>
#include <set>
#include <string>

#include "engine/support/input_error.h"
#include "engine/support/json_file.h"

// The names of a checkpoint's weight files, for both the reader and the hub client.
namespace kvscope {

constexpr const char* singleWeightsFile = "model.safetensors";
constexpr const char* weightIndexFile = "model.safetensors.index.json";

[[noreturn]] inline void refuseMissingWeights(std::string_view model) {
    throw InputError(
        "{} has neither {} nor {}. Use a checkpoint in safetensors form; transformers converts .bin weights with "
        "save_pretrained(). A GGUF file on the hub is OWNER/NAME/FILE.gguf.",
        model, singleWeightsFile, weightIndexFile);
}

// Each name is that of a file beside the index. Throws InputError.
inline std::set<std::string> readShardNames(const std::filesystem::path& indexPath) {
    const nlohmann::json index = readJsonFile(indexPath);
    const auto weights = index.find("weight_map");
    if (weights == index.end() || !weights->is_object() || weights->empty()) {
        throw InputError("{} lists no tensors in a weight_map. Repair it or get it again.", indexPath.string());
    }
    std::set<std::string> names;
    for (const nlohmann::json& shard : *weights) {
        const std::string name = shard.is_string() ? shard.get<std::string>() : "";
        const auto isPlain = [](unsigned char letter) { return letter >= ' ' && letter != '/' && letter != '\\'; };
        if (!name.ends_with(".safetensors") || !std::ranges::all_of(name, isPlain)) {
            throw InputError(
                "{} names the shard {:.200}, which is not a .safetensors file beside it. Repair the index.",
                indexPath.string(), shard.dump());
        }
        names.insert(name);
    }
    return names;
}

}  // namespace kvscope
