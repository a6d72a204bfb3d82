#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "engine/tokenizer/piece.h"
#include "engine/tokenizer/setting.h"

struct pcre2_real_code_8;

namespace kvscope::tokenizer {

// What \w means to the library outside the patterns of tokenizer.json, as members of a class.
constexpr std::string_view wordCharacters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";

// A compiled regular expression over valid UTF-8. Copies share it, and threads may too.
class Pattern {
public:
    // {"String": ...} or {"Regex": ...}
    explicit Pattern(const Setting& pattern);
    static Pattern regex(std::string_view pcre2Syntax);
    static Pattern literal(std::string_view text);

    // Visits the matches and the gaps between them, from left to right. A match can be empty; a gap cannot.
    using SpanVisitor = std::function<void(size_t begin, size_t end, bool matched)>;
    void forEachSpan(std::string_view text, const SpanVisitor& visit) const;

    bool occursIn(std::string_view text) const;
    void replace(Piece piece, std::string_view replacement, const PieceSink& sink) const;

private:
    Pattern(std::string_view source, uint32_t options, const Setting* origin);

    std::shared_ptr<pcre2_real_code_8> m_code;
    std::string m_source;
    bool m_isLiteral;
};

}  // namespace kvscope::tokenizer
