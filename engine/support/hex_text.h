#pragma once

#include <format>
#include <span>
#include <string>

namespace kvscope {

// Two lower-case digits a byte, as hashes are written.
inline std::string hexText(std::span<const unsigned char> bytes) {
    std::string text;
    for (const unsigned char byte : bytes) text += std::format("{:02x}", byte);
    return text;
}

}  // namespace kvscope
