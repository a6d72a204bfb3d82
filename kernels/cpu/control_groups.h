#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

// The limits that Linux control groups put on this process. `root` is where proc/ and sys/ lie.
namespace kvscope::cpu {

struct ControlGroup {
    std::filesystem::path folder;  // it need not exist: a container may see only its own group, at the top
    bool isVersion2;
};

// The groups that hold the process under a controller, and all groups above them.
std::vector<ControlGroup> controlGroupsOf(const std::string& controller, const std::filesystem::path& root);

// The number after `key` at the start of a line; with no key, the number that the file starts with.
std::optional<size_t> readNumber(const std::filesystem::path& path, std::string_view key = "");

// How many cores the tightest quota of processor time can keep busy, rounded up.
std::optional<int> coresInQuota(const std::filesystem::path& root = "/");

}  // namespace kvscope::cpu
