#pragma once

#include <optional>
#include <string>
#include <vector>

namespace kvscope {

// A model's name on the hub: REPOSITORY, or one GGUF model in it as REPOSITORY/FILE.gguf, REPOSITORY:FILE.gguf or
// REPOSITORY:TAG, where a tag such as Q4_K_M ends the file's name.
struct HubName {
    std::string repository;  // NAME or OWNER/NAME
    std::string file{};
    std::string tag{};

    // A repository whose name ends in GGUF needs neither, if it has one model.
    bool isGguf() const;
    // The file that it names, or else the first file of each model among these that it may mean.
    std::vector<std::string> modelsAmong(const std::vector<std::string>& files) const;
};

// None if the hub's rules forbid the name.
std::optional<HubName> parseHubName(const std::string& name);

}  // namespace kvscope
