#pragma once

#include <optional>
#include <string>
#include <string_view>

// Byte-level vocabularies spell each of the 256 bytes as one visible character.
namespace kvscope::tokenizer {

std::string spellBytes(std::string_view bytes);

// Nothing if a character is outside that alphabet.
std::optional<std::string> bytesSpelledBy(std::string_view text);

}  // namespace kvscope::tokenizer
