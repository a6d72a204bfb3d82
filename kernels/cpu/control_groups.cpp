#include "kernels/cpu/control_groups.h"

#include <algorithm>
#include <climits>
#include <fstream>
#include <sstream>

#include "kernels/portable.h"

namespace kvscope::cpu {

std::vector<ControlGroup> controlGroupsOf(const std::string& controller, const std::filesystem::path& root) {
    std::vector<ControlGroup> groups;
    std::ifstream file(root / "proc/self/cgroup");
    const std::string listed = "," + controller + ",";
    for (std::string line; std::getline(file, line);) {  // id:controllers:path
        const size_t controllersAt = line.find(':') + 1;
        const size_t pathAt = line.find(':', controllersAt) + 1;
        const std::string controllers = line.substr(controllersAt, pathAt - 1 - controllersAt);
        const bool isVersion2 = controllers.empty();
        if (!isVersion2 && ("," + controllers + ",").find(listed) == std::string::npos) continue;
        std::filesystem::path folder = root / "sys/fs/cgroup" / (isVersion2 ? "" : controller);
        groups.push_back({folder, isVersion2});
        for (const auto& name : std::filesystem::path(line.substr(pathAt)).relative_path()) {
            groups.push_back({folder /= name, isVersion2});
        }
    }
    return groups;
}

std::optional<size_t> readNumber(const std::filesystem::path& path, std::string_view key) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
        size_t number = 0;
        if (line.starts_with(key) && std::istringstream(line.substr(key.size())) >> number) return number;
    }
    return std::nullopt;
}

std::optional<int> coresInQuota(const std::filesystem::path& root) {
    std::optional<int> fewest;
    for (const ControlGroup& group : controlGroupsOf("cpu", root)) {
        // No quota is "max" in version 2, which reads as 0, and -1 in version 1.
        int64_t quota = 0;
        int64_t period = 0;
        if (group.isVersion2) {
            std::ifstream(group.folder / "cpu.max") >> quota >> period;
        } else {
            std::ifstream(group.folder / "cpu.cfs_quota_us") >> quota;
            std::ifstream(group.folder / "cpu.cfs_period_us") >> period;
        }
        if (quota <= 0 || period <= 0) continue;
        fewest = static_cast<int>(std::min<int64_t>(divideUp(quota, period), fewest.value_or(INT_MAX)));
    }
    return fewest;
}

}  // namespace kvscope::cpu
