#include "engine/support/wording.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <format>
#include <numeric>
#include <utility>
#include <vector>

namespace kvscope {
namespace {

size_t editDistance(std::string_view from, std::string_view to) {
    std::vector<size_t> costs(to.size() + 1);
    std::iota(costs.begin(), costs.end(), 0);
    for (const char letter : from) {
        size_t diagonal = costs[0]++;
        for (size_t i = 1; i <= to.size(); ++i) {
            const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
            diagonal = std::exchange(costs[i], std::min({replaced, costs[i] + 1, costs[i - 1] + 1}));
        }
    }
    return costs.back();
}

}  // namespace

std::string formatBytes(double bytes) {
    if (bytes < 1024) return std::format("{:.0f} B", bytes);
    constexpr std::array units{"KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (bytes /= 1024; bytes >= 1024 && unit + 1 < units.size(); ++unit) bytes /= 1024;
    return std::format("{:.1f} {}", bytes, units[unit]);
}

std::string formatDuration(double seconds) {
    const long whole = std::lround(seconds);
    if (seconds < 9.95) return std::format("{:.1f} s", seconds);
    if (whole < 60) return std::format("{} s", whole);
    if (whole < 3600) return std::format("{} min {:02} s", whole / 60, whole % 60);
    return std::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

std::string nearestName(std::string_view typed, std::span<const std::string> candidates) {
    const std::string wanted = lowerCase(typed);
    return std::ranges::min(candidates, {}, [&](const std::string& candidate) {
        // The start of a name, such as "int8", means that name rather than a short one with few letters to change.
        const std::string name = lowerCase(candidate);
        return std::pair(!name.starts_with(wanted), editDistance(wanted, name));
    });
}

std::string lowerCase(std::string_view text) {
    std::string lower(text);
    for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return lower;
}

}  // namespace kvscope
