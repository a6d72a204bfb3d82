#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace kvscope::tokenizer {

constexpr std::string_view replacementCharacter = "\xEF\xBF\xBD";

struct Character {
    char32_t code;
    size_t bytes;
};

inline bool continuesCharacter(char byte) {
    return (static_cast<unsigned char>(byte) & 0xC0) == 0x80;
}

// Both take valid UTF-8 that is not empty.
inline Character firstCharacter(std::string_view text) {
    const auto lead = static_cast<unsigned char>(text.front());
    if (lead < 0x80) return {lead, 1};
    const size_t bytes = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    char32_t code = lead & (0x7FU >> bytes);
    for (size_t i = 1; i < bytes; ++i) code = (code << 6) | (static_cast<unsigned char>(text[i]) & 0x3FU);
    return {code, bytes};
}

inline Character lastCharacter(std::string_view text) {
    size_t start = text.size() - 1;
    while (continuesCharacter(text[start])) --start;
    return firstCharacter(text.substr(start));
}

void appendCharacter(std::string& text, char32_t code);

// The length of the longest prefix that is valid UTF-8.
size_t validUtf8Bytes(std::string_view bytes);

// Puts one U+FFFD for each bad byte or unfinished character.
std::string repairUtf8(std::string_view bytes);

// The bytes of Unicode's White_Space at an end of the text.
size_t leadingSpaceBytes(std::string_view text);
size_t trailingSpaceBytes(std::string_view text);

}  // namespace kvscope::tokenizer
