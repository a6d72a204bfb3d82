#pragma once

#include <filesystem>
#include <string>

namespace kvscope {

// What the environment says about the hub, read as the huggingface_hub library reads it.
struct HubSettings {
    std::filesystem::path cache;
    std::string endpoint;  // without a final slash
    std::filesystem::path tokenFile;
    std::string certificateFile;  // both empty for the system's own
    std::string certificateFolder;
    long patienceSeconds = 0;  // how long a server may send nothing
    bool offline = false;
};

HubSettings readHubSettings();

// Empty if the user has none.
std::string readHubToken(const HubSettings& settings);

// Replaces a leading "~/" with the home folder.
std::filesystem::path expandHome(const std::string& path);
// The path made absolute, with "~" in place of the home folder.
std::string withoutHome(const std::string& path);

}  // namespace kvscope
