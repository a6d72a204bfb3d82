#pragma once

#include <cstdint>
#include <string>
#include <vector>

// What is on this machine. Nothing here uses the network.
namespace kvscope {

struct CachedModel {
    std::string name;  // OWNER/NAME, or OWNER/NAME/FILE.gguf
    std::string family;
    int layers = 0;
    int64_t weightBytes = 0;
    bool isGguf = false;
};

// The models in the hub cache that KVScope supports and whose weights are all there, by name.
std::vector<CachedModel> cachedModels();

// Whether the file is a model by itself, as a GGUF file is.
bool isModelFile(const std::string& path);

// Whether the model, a path or a hub name, loads without a download.
bool isAtHand(const std::string& model);

}  // namespace kvscope
