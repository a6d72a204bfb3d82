#pragma once

#include <format>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <utility>

// Pieces of text that messages, tables and views share.
namespace kvscope {

// "23.4 MiB"
std::string formatBytes(double bytes);

// "42 s", "3 min 05 s", "2 h 10 min"
std::string formatDuration(double seconds);

// The candidate that needs the fewest edits, whatever the letter case. There must be one.
std::string nearestName(std::string_view typed, std::span<const std::string> candidates);

std::string lowerCase(std::string_view text);

std::string joined(const auto& items, std::string_view separator) {
    std::string text;
    std::string_view before;
    for (const auto& item : items)
        std::format_to(std::back_inserter(text), "{}{}", std::exchange(before, separator), item);
    return text;
}

}  // namespace kvscope
