#include "engine/tokenizer/piece.h"

namespace kvscope::tokenizer {
namespace {

PieceSink withoutEmptyPieces(PieceSink sink) {
    return [sink = std::move(sink)](Piece piece) {
        if (!piece.text.empty()) sink(piece);
    };
}

}  // namespace

PieceSink chain(std::span<const Step> steps, PieceSink sink) {
    sink = withoutEmptyPieces(std::move(sink));
    for (size_t i = steps.size(); i-- > 0;) {
        sink = withoutEmptyPieces([&step = steps[i], next = std::move(sink)](Piece piece) { step(piece, next); });
    }
    return sink;
}

void prepend(std::string_view prefix, Piece piece, const PieceSink& sink) {
    const std::string joined = std::string(prefix).append(piece.text);
    sink({joined, piece.openingBytes > 0 ? prefix.size() + piece.openingBytes : 0});
}

void rewrite(const std::function<std::string(std::string_view)>& convert, Piece piece, const PieceSink& sink) {
    const std::string converted = convert(piece.text);
    sink({converted, piece.openingBytes > 0 ? convert(piece.text.substr(0, piece.openingBytes)).size() : 0});
}

}  // namespace kvscope::tokenizer
