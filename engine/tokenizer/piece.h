#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace kvscope::tokenizer {

// A stretch of the text on its way to the model.
struct Piece {
    std::string_view text;
    // How many bytes at its start come from the first character of the user's text. Metaspace's "first" scheme marks
    // only pieces that have some.
    size_t openingBytes = 0;

    Piece slice(size_t begin, size_t end) const {
        return {text.substr(begin, end - begin), std::clamp(openingBytes, begin, end) - begin};
    }
};

// Receives the pieces in their order. A piece's bytes last only as long as the call.
using PieceSink = std::function<void(Piece)>;

// A normalizer or pre-tokenizer: hands on what it makes of a piece that is not empty.
using Step = std::function<void(Piece, const PieceSink&)>;

// What runs the steps one after the other and gives the result to `sink`. Empty pieces are dropped on the way.
PieceSink chain(std::span<const Step> steps, PieceSink sink);

void prepend(std::string_view prefix, Piece piece, const PieceSink& sink);

// For a conversion that takes the text a character at a time.
void rewrite(const std::function<std::string(std::string_view)>& convert, Piece piece, const PieceSink& sink);

}  // namespace kvscope::tokenizer
