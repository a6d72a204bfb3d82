#include "engine/tokenizer/byte_alphabet.h"

#include <algorithm>
#include <array>

#include "engine/tokenizer/utf8.h"

namespace kvscope::tokenizer {
namespace {

// Bytes that are visible in Latin-1 stand for themselves; the others take the code points from 256 on.
constexpr std::array<char32_t, 256> alphabet = [] {
    std::array<char32_t, 256> codes{};
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; ++byte) {
        const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        codes[byte] = visible ? byte : spare++;
    }
    return codes;
}();

}  // namespace

std::string spellBytes(std::string_view bytes) {
    std::string text;
    for (const char byte : bytes) {
        const char32_t code = alphabet[static_cast<unsigned char>(byte)];
        if (code < 0x80) {
            text += byte;
        } else {
            appendCharacter(text, code);
        }
    }
    return text;
}

std::optional<std::string> bytesSpelledBy(std::string_view text) {
    std::string bytes;
    while (!text.empty()) {
        const Character character = firstCharacter(text);
        const auto* const place = std::ranges::find(alphabet, character.code);
        if (place == alphabet.end()) return std::nullopt;
        bytes += static_cast<char>(place - alphabet.begin());
        text.remove_prefix(character.bytes);
    }
    return bytes;
}

}  // namespace kvscope::tokenizer
