#pragma once

#include <string>
#include <vector>

#include "engine/tokenizer/piece.h"
#include "engine/tokenizer/setting.h"

namespace kvscope::tokenizer {

// The steps that cut normalized text into the words that merges stay within.
std::vector<Step> readPreTokenizers(const Setting& preTokenizer);

// The settings that the pre-tokenizer and the decoder of this name share.
struct Metaspace {
    enum class Prepend { always, first, never };

    explicit Metaspace(const Setting& step);

    std::string mark;  // stands for a space
    Prepend prepend = Prepend::always;
};

}  // namespace kvscope::tokenizer
