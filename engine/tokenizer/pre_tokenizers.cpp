#include "engine/tokenizer/pre_tokenizers.h"

#include <format>

#include "engine/tokenizer/byte_alphabet.h"
#include "engine/tokenizer/pattern.h"
#include "engine/tokenizer/unicode_versions.h"

namespace kvscope::tokenizer {
namespace {

// What becomes of a delimiter.
enum class Behavior { removed, isolated, mergedWithPrevious, mergedWithNext, contiguous };

Behavior readBehavior(const Setting& behavior) {
    const std::string& name = behavior.text();
    if (name == "Removed") return Behavior::removed;
    if (name == "Isolated") return Behavior::isolated;
    if (name == "MergedWithPrevious") return Behavior::mergedWithPrevious;
    if (name == "MergedWithNext") return Behavior::mergedWithNext;
    if (name == "Contiguous") return Behavior::contiguous;
    behavior.refuseValue();
}

bool staysTogether(Behavior behavior, bool leftIsDelimiter, bool rightIsDelimiter) {
    switch (behavior) {
    case Behavior::mergedWithPrevious:
        return !leftIsDelimiter && rightIsDelimiter;
    case Behavior::mergedWithNext:
        return leftIsDelimiter && !rightIsDelimiter;
    case Behavior::contiguous:
        return leftIsDelimiter == rightIsDelimiter;
    default:
        return false;
    }
}

// The delimiters are the matches or, if inverted, the gaps between them.
Step splitStep(const Pattern& pattern, Behavior behavior, bool inverted = false) {
    return [=](Piece piece, const PieceSink& sink) {
        size_t wordBegin = 0;
        bool afterDelimiter = false;
        const auto visit = [&](size_t begin, size_t end, bool matched) {
            const bool isDelimiter = matched != inverted;
            if (!staysTogether(behavior, afterDelimiter, isDelimiter)) {
                sink(piece.slice(wordBegin, begin));
                wordBegin = isDelimiter && behavior == Behavior::removed ? end : begin;
            }
            afterDelimiter = isDelimiter;
        };
        pattern.forEachSpan(piece.text, std::cref(visit));
        sink(piece.slice(wordBegin, piece.text.size()));
    };
}

Step prefixStep(const std::string& prefix, bool onlyAtOpening) {
    return [=](Piece piece, const PieceSink& sink) {
        if (piece.text.starts_with(prefix) || (onlyAtOpening && piece.openingBytes == 0)) {
            sink(piece);
        } else {
            prepend(prefix, piece, sink);
        }
    };
}

std::vector<Step> byteLevelSteps(const Setting& step) {
    constexpr std::string_view gpt2Words = R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\p{White_Space}\p{L}\p{N}]+)"
                                           R"(|\p{White_Space}+(?!\P{White_Space})|\p{White_Space}+)";
    std::vector<Step> steps;
    if (step["add_prefix_space"].flag()) steps.push_back(prefixStep(" ", false));
    if (step["use_regex"].flag(true)) steps.push_back(splitStep(Pattern::regex(gpt2Words), Behavior::isolated));
    steps.emplace_back(std::bind_front(rewrite, spellBytes));
    return steps;
}

std::vector<Step> metaspaceSteps(const Setting& step) {
    const Metaspace metaspace(step);
    std::vector<Step> steps;
    steps.emplace_back([space = Pattern::literal(" "), mark = metaspace.mark](Piece piece, const PieceSink& sink) {
        space.replace(piece, mark, sink);
    });
    if (metaspace.prepend != Metaspace::Prepend::never) {
        steps.push_back(prefixStep(metaspace.mark, metaspace.prepend == Metaspace::Prepend::first));
    }
    if (step["split"].flag(true))
        steps.push_back(splitStep(Pattern::literal(metaspace.mark), Behavior::mergedWithNext));
    return steps;
}

Step readSplitter(const Setting& step) {
    const std::string type = step["type"].text();
    if (type == "Split") {
        return splitStep(Pattern(step["pattern"]), readBehavior(step["behavior"]), step["invert"].flag());
    }
    if (type == "Digits") {
        return splitStep(Pattern::regex(digitPattern),
                         step["individual_digits"].flag() ? Behavior::isolated : Behavior::contiguous);
    }
    if (type == "Punctuation") {
        return splitStep(Pattern::regex(punctuationPattern),
                         step["behavior"].isSet() ? readBehavior(step["behavior"]) : Behavior::isolated);
    }
    if (type == "Whitespace") {
        return splitStep(Pattern::regex(std::format(R"([{0}]+|[^{0}\p{{White_Space}}]+)", wordCharacters)),
                         Behavior::removed, true);
    }
    if (type == "WhitespaceSplit") return splitStep(Pattern::regex(R"(\p{White_Space})"), Behavior::removed);
    if (type == "CharDelimiterSplit") {
        return splitStep(Pattern::literal(step["delimiter"].character()), Behavior::removed);
    }
    step["type"].refuseValue();
}

std::vector<Step> readPreTokenizer(const Setting& step) {
    if (step["type"].text() == "ByteLevel") return byteLevelSteps(step);
    if (step["type"].text() == "Metaspace") return metaspaceSteps(step);
    return {readSplitter(step)};
}

}  // namespace

Metaspace::Metaspace(const Setting& step) : mark(step["replacement"].character()) {
    // Files from before prepend_scheme have add_prefix_space.
    const bool addsPrefix = step["add_prefix_space"].flag(true);
    const Setting scheme = step["prepend_scheme"];
    if (scheme.isSet() ? scheme.text() == "never" : !addsPrefix) {
        prepend = Prepend::never;
    } else if (!addsPrefix) {
        scheme.refuseAsMalformed("contradicts add_prefix_space");
    } else if (scheme.isSet() && scheme.text() == "first") {
        prepend = Prepend::first;
    } else if (scheme.isSet() && scheme.text() != "always") {
        scheme.refuseValue();
    }
}

std::vector<Step> readPreTokenizers(const Setting& preTokenizer) {
    std::vector<Step> steps;
    for (const Setting& step : preTokenizer.steps("pretokenizers")) {
        const std::vector<Step> parts = readPreTokenizer(step);
        steps.insert(steps.end(), parts.begin(), parts.end());
    }
    return steps;
}

}  // namespace kvscope::tokenizer
