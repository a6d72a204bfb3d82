#pragma once

#include <optional>
#include <string>
#include <string_view>

// The `tokenizers` library (0.23) matches patterns by Unicode 16, tells digits and letter case by Unicode 17, and
// normalizes by Unicode 9. PCRE2 10.42 knows Unicode 14, and utf8proc 2.8 knows 15. These bridge the gaps.
namespace kvscope::tokenizer {

// The text with each character that PCRE2 does not know swapped for one of the same class, at the same offsets.
// Nothing if it has no such character.
std::optional<std::string> withOlderStandIns(std::string_view text);

// The library leaves such a character as it is, and neither reorders nor composes across it.
bool isTooNewToNormalize(char32_t code);

char32_t lowerCaseOf(char32_t code);

// Patterns for one character of the Digits and Punctuation pre-tokenizers. The latter has an old table too.
constexpr std::string_view digitPattern = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";
constexpr std::string_view punctuationPattern =
    R"([$+<=>^`|~\p{P}\x{166D}\x{111C9}](?<![\x{61D}\x{9FD}\x{A76}\x{C77}\x{C84}\x{1B7D}\x{1B7E}\x{2E43}-\x{2E5D})"
    R"(\x{10EAD}-\x{10F89}\x{1144B}-\x{1145D}\x{11660}-\x{116B9}\x{1183B}-\x{11FFF}\x{12FF1}\x{12FF2})"
    R"(\x{16E97}-\x{16FE2}\x{1E95E}\x{1E95F}]))";

}  // namespace kvscope::tokenizer
