#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/tokenizer/setting.h"

namespace kvscope::tokenizer {

constexpr int32_t noToken = -1;

// The model's tokens, by text and by id.
class Vocabulary {
public:
    explicit Vocabulary(const Setting& vocab);

    int32_t find(std::string_view text) const { return m_slots[slotOf(text)]; }  // or noToken
    bool contains(int32_t id) const { return id >= 0 && id < idLimit() && find(text(id)) == id; }
    const std::string& text(int32_t id) const { return m_texts[id]; }
    int32_t idLimit() const { return static_cast<int32_t>(m_texts.size()); }
    int32_t size() const { return m_size; }  // below idLimit() if the ids have gaps

private:
    size_t slotOf(std::string_view text) const;

    std::vector<std::string> m_texts;
    std::vector<int32_t> m_slots;  // ids, in open addressing: loads several times faster than a map of nodes
    int32_t m_size = 0;
};

}  // namespace kvscope::tokenizer
