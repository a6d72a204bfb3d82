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

private:
    std::vector<Stage> m_stages;
};

}  // namespace kvscope::tokenizer
