#include "engine/tokenizer/vocabulary.h"

#include <bit>
#include <format>
#include <nlohmann/json.hpp>

namespace kvscope::tokenizer {

Vocabulary::Vocabulary(const Setting& vocab) {
    if (!vocab.json().is_object() || vocab.json().empty()) vocab.refuseAsMalformed("must map tokens to their ids");
    m_slots.assign(std::bit_ceil(2 * vocab.json().size()), noToken);
    for (const auto& [token, value] : vocab.json().get_ref<const nlohmann::json::object_t&>()) {
        // A Setting for every entry would double the time to load.
        const bool plausible = value.is_number_unsigned() && value.get<uint64_t>() <= largestTokenId;
        const int32_t id = plausible ? value.get<int32_t>() : vocab[token].integer();
        if (contains(id)) {
            vocab.refuseAsMalformed(
                std::format("gives the id {} to both {} and {}", id, inQuotes(text(id)), inQuotes(token)));
        }
        if (id >= idLimit()) m_texts.resize(id + 1);
        m_texts[id] = token;
        m_slots[slotOf(token)] = id;
        ++m_size;
    }
}

size_t Vocabulary::slotOf(std::string_view text) const {
    const size_t mask = m_slots.size() - 1;
    size_t slot = std::hash<std::string_view>{}(text)&mask;
    while (m_slots[slot] != noToken && m_texts[m_slots[slot]] != text) slot = (slot + 1) & mask;
    return slot;
}

}  // namespace kvscope::tokenizer
