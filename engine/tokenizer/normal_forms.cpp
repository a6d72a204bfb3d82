#include "engine/tokenizer/normal_forms.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "engine/tokenizer/unicode_versions.h"
#include "engine/tokenizer/utf8.h"

namespace kvscope::tokenizer {
namespace {

int combiningClass(utf8proc_int32_t code) {
    return utf8proc_get_property(code)->combining_class;
}

// Collects decomposed characters up to a point that normalization does not reach across.
class Segment {
public:
    explicit Segment(NormalForm form)
        : m_options(static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (form.compatible ? UTF8PROC_COMPAT : 0) |
                                                   (form.composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE))) {}

    void add(char32_t code) {
        std::array<utf8proc_int32_t, 18> parts{};  // U+FDFA has the most
        const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(),
                                                               parts.size(), m_options, nullptr);
        m_codes.insert(m_codes.end(), parts.begin(), parts.begin() + count);
    }

    void moveTo(std::string& text) {
        if (m_codes.empty()) return;
        sortMarks();
        m_codes.resize(static_cast<size_t>(utf8proc_normalize_utf32(m_codes.data(), std::ssize(m_codes), m_options)));
        for (const utf8proc_int32_t code : m_codes) appendCharacter(text, static_cast<char32_t>(code));
        m_codes.clear();
    }

private:
    // utf8proc's own ordering takes time quadratic in a run of marks.
    void sortMarks() {
        for (auto run = m_codes.begin(); run != m_codes.end();) {
            const auto end = std::ranges::find(run, m_codes.end(), 0, combiningClass);
            if (end - run > 1) std::ranges::stable_sort(run, end, {}, combiningClass);
            run = end == run ? end + 1 : end;
        }
    }

    utf8proc_option_t m_options;
    std::vector<utf8proc_int32_t> m_codes;
};

bool isAscii(char byte) {
    return static_cast<unsigned char>(byte) < 0x80;
}

}  // namespace

std::string toNormalForm(std::string_view text, NormalForm form) {
    // It is no trailing consonant, but utf8proc 2.8 drops it after a syllable as if it were.
    constexpr char32_t hangulVowelOYae = 0x11A7;
    std::string result;
    result.reserve(text.size());
    Segment segment(form);
    while (!text.empty()) {
        const Character character = firstCharacter(text);
        const bool plainAscii = character.bytes == 1 && (text.size() == 1 || isAscii(text[1]));
        if (plainAscii || character.code == hangulVowelOYae || isTooNewToNormalize(character.code)) {
            segment.moveTo(result);
            result += text.substr(0, character.bytes);
        } else {
            segment.add(character.code);
        }
        text.remove_prefix(character.bytes);
    }
    segment.moveTo(result);
    return result;
}

std::string toLowerCase(std::string_view text) {
    constexpr char32_t capitalIWithDot = 0x130;  // the one letter whose lower case is two characters
    constexpr char32_t combiningDot = 0x307;
    std::string result;
    while (!text.empty()) {
        const Character character = firstCharacter(text);
        appendCharacter(result, lowerCaseOf(character.code));
        if (character.code == capitalIWithDot) appendCharacter(result, combiningDot);
        text.remove_prefix(character.bytes);
    }
    return result;
}

}  // namespace kvscope::tokenizer
