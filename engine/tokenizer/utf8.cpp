#include "engine/tokenizer/utf8.h"

#include <utf8proc.h>

#include <array>

namespace kvscope::tokenizer {
namespace {

bool isSpace(char32_t code) {
    const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
    return (code >= '\t' && code <= '\r') || code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

// The length of the bad sequence at the start: the bytes that more bytes could have made a character, or else one.
size_t badSequenceBytes(std::string_view bytes) {
    for (const size_t length : {3, 2}) {
        if (length <= bytes.size() && validUtf8Bytes(std::string(bytes.substr(0, length)) + "\x80\x80") > length) {
            return length;
        }
    }
    return 1;
}

}  // namespace

void appendCharacter(std::string& text, char32_t code) {
    std::array<utf8proc_uint8_t, 4> bytes{};
    const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
    text.append(reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(length));
}

size_t validUtf8Bytes(std::string_view bytes) {
    const auto* data = reinterpret_cast<const utf8proc_uint8_t*>(bytes.data());
    const auto size = static_cast<utf8proc_ssize_t>(bytes.size());
    utf8proc_ssize_t valid = 0;
    while (valid < size) {
        utf8proc_int32_t code = 0;
        const utf8proc_ssize_t length = data[valid] < 0x80 ? 1 : utf8proc_iterate(data + valid, size - valid, &code);
        if (length < 0) break;
        valid += length;
    }
    return static_cast<size_t>(valid);
}

std::string repairUtf8(std::string_view bytes) {
    std::string text;
    while (true) {
        const size_t valid = validUtf8Bytes(bytes);
        text += bytes.substr(0, valid);
        bytes.remove_prefix(valid);
        if (bytes.empty()) return text;
        text += replacementCharacter;
        bytes.remove_prefix(badSequenceBytes(bytes));
    }
}

size_t leadingSpaceBytes(std::string_view text) {
    std::string_view rest = text;
    while (!rest.empty() && isSpace(firstCharacter(rest).code)) rest.remove_prefix(firstCharacter(rest).bytes);
    return text.size() - rest.size();
}

size_t trailingSpaceBytes(std::string_view text) {
    std::string_view rest = text;
    while (!rest.empty() && isSpace(lastCharacter(rest).code)) rest.remove_suffix(lastCharacter(rest).bytes);
    return text.size() - rest.size();
}

}  // namespace kvscope::tokenizer
