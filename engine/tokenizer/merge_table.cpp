#include "engine/tokenizer/merge_table.h"

#include <algorithm>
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

std::vector<MergeTable::Merge> listedMerges(const Setting& merges, const Vocabulary& vocabulary) {
    if (!merges.json().is_array()) merges.refuseAsMalformed("must list pairs of tokens");
    std::vector<MergeTable::Merge> all;
    all.reserve(merges.json().size());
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
        const auto rank = static_cast<uint32_t>(all.size());
        all.push_back({idOf(left), idOf(right), idOf(joined.assign(left).append(right)), rank});
    }
    return all;
}

// Any two tokens that spell a third merge. The higher its score the sooner, and equal scores share a rank.
std::vector<MergeTable::Merge> scoredMerges(const Setting& list, const Vocabulary& vocabulary) {
    constexpr size_t longestPieceBytes = 512;  // each is looked up once for each of its characters
    const auto isNumber = [](const nlohmann::json& item) { return item.is_number(); };
    if (!list.json().is_array() || std::ssize(list.json()) < vocabulary.idLimit() ||
        !std::all_of(list.json().begin(), list.json().end(), isNumber)) {
        list.refuseAsMalformed("must give a number for each token");
    }
    const auto scores = list.json().get<std::vector<double>>();
    std::vector<double> ranked = scores;
    std::ranges::sort(ranked, std::greater());
    std::vector<MergeTable::Merge> all;
    for (int32_t id = 0; id < vocabulary.idLimit(); ++id) {
        const std::string_view text = vocabulary.text(id);
        if (text.size() > longestPieceBytes)
            list.refuseAsUnimplemented(std::format("a token of more than {} bytes", longestPieceBytes));
        const auto rank = std::ranges::lower_bound(ranked, scores[id], std::greater()) - ranked.begin();
        for (size_t cut = 1; cut < text.size(); ++cut) {
            const int32_t left = continuesCharacter(text[cut]) ? noToken : vocabulary.find(text.substr(0, cut));
            const int32_t right = left == noToken ? noToken : vocabulary.find(text.substr(cut));
            if (right != noToken) all.push_back({left, right, id, static_cast<uint32_t>(rank)});
        }
    }
    return all;
}

}  // namespace

MergeTable::MergeTable(const Setting& model, const Vocabulary& vocabulary)
    : m_ends(vocabulary.idLimit()), m_seams(size_t{1} << seamBits) {
    const std::vector<Merge> merges =
        model["scores"].isSet() ? scoredMerges(model["scores"], vocabulary) : listedMerges(model["merges"], vocabulary);
    m_slotBits = static_cast<int>(std::bit_width(merges.size() * 3 / 2 + 1));
    m_slots.resize(size_t{1} << m_slotBits);
    for (int32_t id = 0; id < vocabulary.idLimit(); ++id) {
        const std::string& text = vocabulary.text(id);
        if (!text.empty()) m_ends[id] = {firstCharacter(text).code, lastCharacter(text).code};
    }
    for (const Merge& merge : merges) {
        m_slots[slotOf(merge.left, merge.right)] = merge;
        m_seams[seamOf(merge.left, merge.right)] = true;
    }
}

}  // namespace kvscope::tokenizer
