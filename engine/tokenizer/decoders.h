#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/tokenizer/setting.h"

namespace kvscope::tokenizer {

// The "decoder" of tokenizer.json: turns the texts of tokens back into what they stand for.
class Decoder {
public:
    using Texts = std::vector<std::string>;
    using Stage = std::function<void(Texts&)>;

    explicit Decoder(const Setting& decoder);

    std::string decode(Texts tokens) const;
    // Of one token in the middle of a text, with no repair of a character that it holds only part of.
    std::string bytesOf(const std::string& token) const;

private:
    std::vector<Stage> m_stages;
    bool m_spellsBytes = false;
    bool m_hasByteTokens = false;
};

}  // namespace kvscope::tokenizer
