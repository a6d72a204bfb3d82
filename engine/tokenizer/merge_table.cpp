#include "engine/tokenizer/merge_table.h"

#include <bit>
#include <format>
#include <nlohmann/json.hpp>

#include "engine/tokenizer/utf8.h"

namespace kvscope::tokenizer {
namespace {

std::string_view textOf(const nlohmann::json& string) {
    return string.get_ref<const std::string&>();
}

// A merge is spelled ["a", "b"] or, in older files, "a b".
std::pair<std::string_view, std::string_view> halvesOf(const nlohmann::json& merge, const Setting& merges) {
    if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string()) {
        return {textOf(merge[0]), textOf(merge[1])};
    }
    const std::string_view line = merge.is_string() ? textOf(merge) : "";
    const size_t space = line.find(' ');
    if (space == std::string_view::npos || space != line.rfind(' ')) {
        merges.refuseAsMalformed(std::format("holds {}, which is not a pair of tokens", excerpt(merge)));
    }
    return {line.substr(0, space), line.substr(space + 1)};
}

}  // namespace

MergeTable::MergeTable(const Setting& merges, const Vocabulary& vocabulary)
    : m_slotBits(static_cast<int>(std::bit_width(merges.json().size() * 3 / 2 + 1))),
      m_slots(size_t{1} << m_slotBits),
      m_ends(vocabulary.idLimit()),
      m_seams(size_t{1} << seamBits) {
    if (!merges.json().is_array()) merges.refuseAsMalformed("must list pairs of tokens");
    for (int32_t id = 0; id < vocabulary.idLimit(); ++id) {
        const std::string& text = vocabulary.text(id);
        if (!text.empty()) m_ends[id] = {firstCharacter(text).code, lastCharacter(text).code};
    }

    uint32_t rank = 0;
    std::string joined;
    for (const nlohmann::json& entry : merges.json()) {
        if (entry.is_string() && textOf(entry).starts_with("#version")) continue;
        const auto idOf = [&](std::string_view token) {
            const int32_t id = vocabulary.find(token);
            if (id != noToken) return id;
            merges.refuseAsMalformed(
                std::format("holds {}, but the vocabulary lacks {}", excerpt(entry), inQuotes(token)));
        };
        const auto [left, right] = halvesOf(entry, merges);
        const Merge merge{idOf(left), idOf(right), idOf(joined.assign(left).append(right)), rank++};
        m_slots[slotOf(merge.left, merge.right)] = merge;
        m_seams[seamOf(merge.left, merge.right)] = true;
    }
}

}  // namespace kvscope::tokenizer
