#include "engine/tokenizer/oniguruma_syntax.h"

#include <cctype>
#include <format>

namespace kvscope::tokenizer {
namespace {

constexpr std::string_view wordMembers = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Outside brackets, Oniguruma's \w also takes the superscripts and fractions of Latin-1.
constexpr std::string_view latin1Numbers = R"(\xB2\xB3\xB9\xBC-\xBE)";

class Translator {
public:
    explicit Translator(const Setting& pattern) : m_pattern(pattern), m_rest(pattern.text()) {}

    std::string translate() {
        std::string result;
        while (!m_rest.empty()) {
            m_construct = m_rest;
            if (skip("\\")) {
                result += escape();
            } else {
                result += m_classDepth > 0 ? insideClass() : outsideClass();
            }
        }
        return result;
    }

private:
    bool skip(std::string_view prefix) {
        if (!m_rest.starts_with(prefix)) return false;
        m_rest.remove_prefix(prefix.size());
        return true;
    }

    std::string_view take(size_t bytes) {
        if (bytes > m_rest.size()) m_pattern.refuseAsMalformed("ends inside an escape");
        const std::string_view taken = m_rest.substr(0, bytes);
        m_rest.remove_prefix(bytes);
        return taken;
    }

    std::string construct() const { return std::string(m_construct.substr(0, m_construct.size() - m_rest.size())); }

    [[noreturn]] void refuse() const { m_pattern.refuseAsUnimplemented("the regex syntax " + inQuotes(construct())); }

    std::string outsideClass() {
        if (skip("[")) {
            m_classDepth = 1;
            skip("^");
            skip("]");
        } else if (skip("(?")) {
            groupKind();
        } else if (skip("{")) {
            interval();
        } else if (skip("(*")) {
            refuse();
        } else {
            take(1);
        }
        return construct();
    }

    void groupKind() {
        for (const std::string_view kind : {":", "=", "!", "<=", "<!", ">", "i:", "-i:"}) {
            if (skip(kind)) return;
        }
        // Further on, a bare (?i) takes the alternatives after it into a group of its own.
        if (m_construct.size() == m_pattern.text().size() && skip("i)")) return;
        if (!m_rest.empty()) take(1);
        refuse();
    }

    // In Oniguruma {,n} counts from zero, {n,m}+ is not possessive and {n}? is not lazy.
    void interval() {
        const size_t end = m_rest.find_first_not_of("0123456789,");
        if (end == 0 || end == std::string_view::npos || m_rest[end] != '}') return;
        const size_t comma = take(end + 1).find(',');
        if (comma == 0 || skip("+") || (comma == std::string_view::npos && skip("?"))) refuse();
    }

    // A class within a class adds its members.
    std::string insideClass() {
        if (skip("&&") || skip("[:") || skip("[^")) refuse();
        if (skip("[")) {
            ++m_classDepth;
        } else if (skip("]")) {
            if (--m_classDepth == 0) return "]";
        } else {
            return std::string(take(1));
        }
        return skip("-") ? "\\-" : "";
    }

    std::string escape() {
        const char letter = take(1).front();
        if (std::isalnum(static_cast<unsigned char>(letter)) == 0) return construct();
        if (std::string_view("dDtnrfaeAzZ").find(letter) != std::string_view::npos) return construct();
        switch (letter) {
        case 's':  // PCRE2's \s includes U+180E
            return R"(\p{White_Space})";
        case 'S':
            return R"(\P{White_Space})";
        case 'v':
            return R"(\x0B)";
        case 'u':
            return std::format(R"(\x{{{}}})", take(4));
        case 'x':
            return hexadecimalEscape();
        case 'p':
        case 'P':
            return property(letter);
        default:
            return wordEscape(letter);
        }
    }

    std::string_view braced() {
        if (!skip("{")) refuse();
        const std::string_view inside = take(m_rest.find('}'));
        take(1);
        return inside;
    }

    // Without braces it is a byte, which from 0x80 is only part of a character.
    std::string hexadecimalEscape() {
        if (m_rest.starts_with('{')) return std::format(R"(\x{{{}}})", braced());
        if (take(1).front() > '7') refuse();
        return construct();
    }

    // A longer name than a general category's is taken for a script. Without "sc:", PCRE2 adds script extensions.
    std::string property(char letter) {
        const std::string_view name = braced();
        return std::format(R"(\{}{{{}{}}})", letter, name.size() > 2 ? "sc:" : "", name);
    }

    std::string wordEscape(char letter) const {
        if (m_classDepth > 0 && letter == 'w') return std::string(wordMembers);
        if (m_classDepth > 0) refuse();
        const std::string members = std::format("{}{}", wordMembers, latin1Numbers);
        if (letter == 'w') return std::format("[{}]", members);
        if (letter == 'W') return std::format("[^{}]", members);
        if (letter == 'b') return std::format("(?:(?<=[{0}])(?![{0}])|(?<![{0}])(?=[{0}]))", members);
        if (letter == 'B') return std::format("(?:(?<=[{0}])(?=[{0}])|(?<![{0}])(?![{0}]))", members);
        refuse();
    }

    const Setting& m_pattern;
    std::string_view m_rest;
    std::string_view m_construct;  // from the start of the construct in hand to the end of the pattern
    int m_classDepth = 0;
};

}  // namespace

std::string toPcre2Syntax(const Setting& pattern) {
    return Translator(pattern).translate();
}

}  // namespace kvscope::tokenizer
