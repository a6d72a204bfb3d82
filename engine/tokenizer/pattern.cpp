#include "engine/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <format>
#include <limits>

#include "engine/support/input_error.h"
#include "engine/tokenizer/oniguruma_syntax.h"
#include "engine/tokenizer/unicode_versions.h"
#include "engine/tokenizer/utf8.h"

namespace kvscope::tokenizer {
namespace {

// In Oniguruma, ^ and $ always match at line breaks.
constexpr uint32_t regexOptions = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE;
constexpr uint32_t literalOptions = PCRE2_UTF | PCRE2_LITERAL;

// Replacements in a row multiply the size. The largest text with each space made a "▁" stays below this.
constexpr size_t largestResultBytes = size_t{1} << 30;

std::string describeError(int code) {
    std::array<PCRE2_UCHAR, 256> message{};
    pcre2_get_error_message(code, message.data(), message.size());
    return reinterpret_cast<const char*>(message.data());
}

// One thread's working memory for searches.
class Searcher {
public:
    Searcher() {
        if (!m_match || !m_context) throw std::bad_alloc();
        pcre2_jit_stack_assign(m_context.get(), nullptr, m_stack.get());
    }

    // PCRE2's status. Going back over one long run takes steps in proportion to it, so the limit grows with the text.
    int search(const pcre2_code* code, std::string_view text, size_t from) {
        const size_t steps = std::min<size_t>(10'000'000 + 8 * text.size(), std::numeric_limits<uint32_t>::max());
        pcre2_set_match_limit(m_context.get(), static_cast<uint32_t>(steps));
        return pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from, PCRE2_NO_UTF_CHECK,
                           m_match.get(), m_context.get());
    }

    std::pair<size_t, size_t> found() const {
        const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(m_match.get());
        return {offsets[0], offsets[1]};
    }

private:
    static constexpr size_t largestStackBytes = size_t{64} << 20;  // address space, touched only when needed

    template <typename Handle>
    using Owner = std::unique_ptr<Handle, void (*)(Handle*)>;

    Owner<pcre2_match_data> m_match{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
    Owner<pcre2_match_context> m_context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
    Owner<pcre2_jit_stack> m_stack{pcre2_jit_stack_create(1 << 15, largestStackBytes, nullptr), pcre2_jit_stack_free};
};

}  // namespace

Pattern::Pattern(std::string_view source, uint32_t options, const Setting* origin)
    : m_source(source), m_isLiteral(options == literalOptions) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    m_code.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(m_source.data()), m_source.size(), options, &error, &offset,
                               nullptr),
                 pcre2_code_free);
    if (!m_code) {
        const std::string fault = std::format("a regex that PCRE2 cannot compile ({})", describeError(error));
        if (origin != nullptr) origin->refuseAsUnimplemented(fault);
        throw std::runtime_error(std::format("{} is {}.", source, fault));
    }
    pcre2_jit_compile(m_code.get(), PCRE2_JIT_COMPLETE);  // where this fails, pcre2_match interprets
}

Pattern::Pattern(const Setting& pattern)
    : Pattern(pattern["Regex"].isSet() ? Pattern(toPcre2Syntax(pattern["Regex"]), regexOptions, &pattern)
                                       : Pattern(pattern["String"].text(), literalOptions, &pattern)) {}

Pattern Pattern::regex(std::string_view pcre2Syntax) {
    return {pcre2Syntax, regexOptions, nullptr};
}

Pattern Pattern::literal(std::string_view text) {
    return {text, literalOptions, nullptr};
}

void Pattern::forEachSpan(std::string_view text, const SpanVisitor& visit) const {
    thread_local Searcher searcher;
    if (text.empty()) return;
    const std::optional<std::string> standIn = m_isLiteral ? std::nullopt : withOlderStandIns(text);
    if (standIn) text = *standIn;
    size_t visited = 0;
    bool hasMatched = false;
    for (size_t from = 0;;) {
        const int status = searcher.search(m_code.get(), text, from);
        if (status == PCRE2_ERROR_NOMATCH) break;
        if (status < 0) {
            throw InputError(
                "The tokenizer's pattern {} is too costly on this text ({}). Break up the text's longest lines, or "
                "give token ids with --tokens.",
                inQuotes(m_source), describeError(status));
        }
        const auto [begin, end] = searcher.found();
        // An empty match right after another match does not count.
        if (hasMatched && end == visited) {
            if (from == text.size()) break;
            from += firstCharacter(text.substr(from)).bytes;
            continue;
        }
        if (visited < begin) visit(visited, begin, false);
        visit(begin, end, true);
        hasMatched = true;
        from = visited = end;
    }
    if (visited < text.size()) visit(visited, text.size(), false);
}

bool Pattern::occursIn(std::string_view text) const {
    bool occurs = false;
    forEachSpan(text, [&](size_t, size_t, bool matched) { occurs = occurs || matched; });
    return occurs;
}

void Pattern::replace(Piece piece, std::string_view replacement, const PieceSink& sink) const {
    std::string result;
    size_t openingBytes = 0;
    forEachSpan(piece.text, [&](size_t begin, size_t end, bool matched) {
        const Piece span = piece.slice(begin, end);
        result += matched ? replacement : span.text;
        if (result.size() > largestResultBytes) {
            throw InputError("The tokenizer's replacement of {} grows the text past 1 GiB. Check tokenizer.json.",
                             inQuotes(m_source));
        }
        // A replacement counts as coming from the last character that it replaces.
        if (!matched) openingBytes += span.openingBytes;
        if (matched && piece.openingBytes > 0 && end <= piece.openingBytes) openingBytes = result.size();
    });
    sink({result, openingBytes});
}

}  // namespace kvscope::tokenizer
