#pragma once

#include <array>
#include <string_view>

namespace kvscope::tokenizer {

// How llama.cpp cuts a text into words for a byte-level vocabulary. A GGUF file gives only the name of the way.
struct GgufSplitting {
    std::string_view names;                    // with a space between them
    std::array<std::string_view, 5> patterns;  // each cuts the pieces of the one before
    bool prefersWholeWords = false;
    bool addsStart = false;  // unless the file says otherwise
};

// Null for a name that KVScope does not know.
const GgufSplitting* findGgufSplitting(std::string_view name);

}  // namespace kvscope::tokenizer
