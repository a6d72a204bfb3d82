#include "engine/tokenizer/decoders.h"

#include <charconv>
#include <optional>

#include "engine/tokenizer/byte_alphabet.h"
#include "engine/tokenizer/pattern.h"
#include "engine/tokenizer/pre_tokenizers.h"
#include "engine/tokenizer/utf8.h"

namespace kvscope::tokenizer {
namespace {

using Texts = Decoder::Texts;

std::string concatenated(const Texts& texts) {
    std::string whole;
    for (const std::string& text : texts) whole += text;
    return whole;
}

void separateBySpaces(Texts& texts) {
    for (size_t i = 1; i < texts.size(); ++i) texts[i - 1] += ' ';
}

void fuse(Texts& texts) {
    texts = {concatenated(texts)};
}

void decodeByteLevel(Texts& texts) {
    for (std::string& text : texts) text = bytesSpelledBy(text).value_or(text);
    texts = {repairUtf8(concatenated(texts))};
}

// Of a token such as <0xE2>.
std::optional<char> byteOf(std::string_view token) {
    if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
    unsigned byte = 0;
    if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
    return static_cast<char>(byte);
}

// One bad byte turns each byte of its run into U+FFFD.
void decodeByteTokens(Texts& texts) {
    Texts decoded;
    std::string run;
    const auto endRun = [&] {
        if (validUtf8Bytes(run) < run.size()) {
            decoded.insert(decoded.end(), run.size(), std::string(replacementCharacter));
        } else if (!run.empty()) {
            decoded.push_back(run);
        }
        run.clear();
    };
    for (std::string& text : texts) {
        if (const std::optional<char> byte = byteOf(text)) {
            run += *byte;
        } else {
            endRun();
            decoded.push_back(std::move(text));
        }
    }
    endRun();
    texts = std::move(decoded);
}

void replaceIn(std::string& text, const Pattern& pattern, std::string_view replacement) {
    pattern.replace({text}, replacement, [&](Piece replaced) { text = replaced.text; });
}

Decoder::Stage replaceStage(const Setting& step) {
    return [pattern = Pattern(step["pattern"]), content = step["content"].text()](Texts& texts) {
        for (std::string& text : texts) replaceIn(text, pattern, content);
    };
}

Decoder::Stage metaspaceStage(const Metaspace& metaspace) {
    const bool prepends = metaspace.prepend != Metaspace::Prepend::never;
    return [mark = Pattern::literal(metaspace.mark), prepends](Texts& texts) {
        for (size_t i = 0; i < texts.size(); ++i) replaceIn(texts[i], mark, i == 0 && prepends ? "" : " ");
    };
}

Decoder::Stage stripStage(const std::string& character, int fromStart, int fromEnd) {
    return [=](Texts& texts) {
        for (std::string& text : texts) {
            std::string_view kept = text;
            for (int i = 0; i < fromStart && kept.starts_with(character); ++i) kept.remove_prefix(character.size());
            for (int i = 0; i < fromEnd && kept.ends_with(character); ++i) kept.remove_suffix(character.size());
            text = std::string(kept);
        }
    };
}

Decoder::Stage readStage(const Setting& step) {
    const std::string type = step["type"].text();
    if (type == "ByteLevel") return decodeByteLevel;
    if (type == "ByteFallback") return decodeByteTokens;
    if (type == "Fuse") return fuse;
    if (type == "Metaspace") return metaspaceStage(Metaspace(step));
    if (type == "Replace") return replaceStage(step);
    if (type == "Strip") {
        return stripStage(step["content"].character(), step["start"].integer(), step["stop"].integer());
    }
    step["type"].refuseValue();
}

}  // namespace

Decoder::Decoder(const Setting& decoder) {
    if (!decoder.isSet()) m_stages.emplace_back(separateBySpaces);
    for (const Setting& step : decoder.steps("decoders")) {
        m_stages.push_back(readStage(step));
        m_spellsBytes |= step["type"].text() == "ByteLevel";
        m_hasByteTokens |= step["type"].text() == "ByteFallback";
    }
}

std::string Decoder::bytesOf(const std::string& token) const {
    if (m_spellsBytes) return bytesSpelledBy(token).value_or(token);
    if (const std::optional<char> byte = byteOf(token); byte && m_hasByteTokens) return {*byte};
    // A text's first token would lose its leading space.
    const std::string after = decode({"a", token});
    return after.starts_with('a') ? after.substr(1) : after;
}

std::string Decoder::decode(Texts tokens) const {
    for (const Stage& stage : m_stages) stage(tokens);
    return concatenated(tokens);
}

}  // namespace kvscope::tokenizer
