#include "engine/tokenizer/normalizers.h"

#include "engine/tokenizer/normal_forms.h"
#include "engine/tokenizer/pattern.h"
#include "engine/tokenizer/utf8.h"

namespace kvscope::tokenizer {
namespace {

Step normalFormStep(NormalForm form) {
    return [form](Piece piece, const PieceSink& sink) {
        rewrite([form](std::string_view text) { return toNormalForm(text, form); }, piece, sink);
    };
}

Step stripStep(bool left, bool right) {
    return [left, right](Piece piece, const PieceSink& sink) {
        const size_t begin = left ? leadingSpaceBytes(piece.text) : 0;
        sink(piece.slice(begin, piece.text.size() - (right ? trailingSpaceBytes(piece.text.substr(begin)) : 0)));
    };
}

Step replaceStep(const Setting& step) {
    return [pattern = Pattern(step["pattern"]), content = step["content"].text()](Piece piece, const PieceSink& sink) {
        pattern.replace(piece, content, sink);
    };
}

Step readNormalizer(const Setting& step) {
    const std::string type = step["type"].text();
    if (type == "NFC") return normalFormStep({.compatible = false, .composed = true});
    if (type == "NFD") return normalFormStep({.compatible = false, .composed = false});
    if (type == "NFKC") return normalFormStep({.compatible = true, .composed = true});
    if (type == "NFKD") return normalFormStep({.compatible = true, .composed = false});
    if (type == "Lowercase") return std::bind_front(rewrite, toLowerCase);
    if (type == "Prepend") return std::bind_front(prepend, step["prepend"].text());
    if (type == "Replace") return replaceStep(step);
    if (type == "Strip") return stripStep(step["strip_left"].flag(), step["strip_right"].flag());
    step["type"].refuseValue();
}

}  // namespace

std::vector<Step> readNormalizers(const Setting& normalizer) {
    std::vector<Step> steps;
    for (const Setting& step : normalizer.steps("normalizers")) steps.push_back(readNormalizer(step));
    return steps;
}

}  // namespace kvscope::tokenizer
