#include "engine/tokenizer/tokenizer.h"

#include "engine/gguf/gguf_file.h"
#include "engine/support/input_error.h"
#include "engine/support/json_file.h"
#include "engine/tokenizer/added_tokens.h"
#include "engine/tokenizer/bpe.h"
#include "engine/tokenizer/decoders.h"
#include "engine/tokenizer/gguf_tokenizer.h"
#include "engine/tokenizer/normalizers.h"
#include "engine/tokenizer/post_processor.h"
#include "engine/tokenizer/pre_tokenizers.h"
#include "engine/tokenizer/text_file.h"
#include "engine/tokenizer/utf8.h"

namespace kvscope {

using namespace tokenizer;

namespace {

// Training scripts leave these in the files they save. Either would change the text that is measured.
void requireWholeText(const Setting& root, const std::filesystem::path& path) {
    const auto refuse = [&](std::string_view key) {
        throw InputError("{0} asks for {1}, which KVScope does not apply to a text. Set \"{1}\" to null in that file.",
                         path.string(), key);
    };
    if (root["truncation"].isSet()) refuse("truncation");
    // Padding to the longest text of a batch leaves a single text as it is.
    const Setting padding = root["padding"];
    if (padding.isSet() && (padding["strategy"].json() != "BatchLongest" || padding["pad_to_multiple_of"].isSet())) {
        refuse("padding");
    }
}

}  // namespace

struct Tokenizer::Pipeline {
    explicit Pipeline(const Setting& root)
        : model(root["model"]),
          normalizers(readNormalizers(root["normalizer"])),
          preTokenizers(readPreTokenizers(root["pre_tokenizer"])),
          addedTokens(readAddedTokens(root["added_tokens"], model.vocabulary(), normalizers)),
          framing(readPostProcessor(root["post_processor"])),
          decoder(root["decoder"]) {}

    BpeModel model;
    std::vector<Step> normalizers;
    std::vector<Step> preTokenizers;
    AddedTokens addedTokens;
    AddedTokenFinder rawTokens{addedTokens, false};
    AddedTokenFinder normalizedTokens{addedTokens, true};
    Framing framing;
    Decoder decoder;

    // Null for an id outside the vocabulary.
    const std::string* textOf(int32_t id) const {
        if (const auto added = addedTokens.find(id); added != addedTokens.end()) return &added->second.text;
        return model.vocabulary().contains(id) ? &model.vocabulary().text(id) : nullptr;
    }
};

Tokenizer::Tokenizer(const std::filesystem::path& path) {
    const nlohmann::json file =
        isGgufFile(path) ? describeGgufTokenizer(GgufFile(path).metadata()) : readJsonFile(path);
    const Setting root(file, path.string());
    if (root["version"].isSet() && root["version"].text() != "1.0") root["version"].refuseValue();
    requireWholeText(root, path);
    m_pipeline = std::make_unique<Pipeline>(root);
}

Tokenizer::~Tokenizer() = default;

std::vector<int32_t> Tokenizer::encode(std::string_view text) const {
    std::vector<int32_t> tokens = encodeBare(text);
    tokens.insert_range(tokens.begin(), m_pipeline->framing.before);
    tokens.append_range(m_pipeline->framing.after);
    return tokens;
}

std::vector<int32_t> Tokenizer::encodeBare(std::string_view text) const {
    requireUtf8(text, "The text");
    const Pipeline& pipeline = *m_pipeline;
    std::vector<int32_t> tokens;
    BpeEncoder encoder(pipeline.model, tokens);
    const PieceSink preTokenize = chain(pipeline.preTokenizers, [&](Piece word) { encoder.encode(word.text); });
    const PieceSink normalize = chain(pipeline.normalizers, [&](Piece normalized) {
        pipeline.normalizedTokens.split(normalized, tokens, preTokenize);
    });
    pipeline.rawTokens.split({text, text.empty() ? 0 : firstCharacter(text).bytes}, tokens, normalize);
    return tokens;
}

std::optional<int32_t> Tokenizer::startToken() const {
    if (m_pipeline->framing.before.empty()) return std::nullopt;
    return m_pipeline->framing.before.front();
}

std::string Tokenizer::decode(std::span<const int32_t> tokens) const {
    Decoder::Texts texts;
    for (const int32_t id : tokens) {
        if (const std::string* text = m_pipeline->textOf(id)) texts.push_back(*text);
    }
    return m_pipeline->decoder.decode(std::move(texts));
}

std::string Tokenizer::bytesOf(int32_t token) const {
    const std::string* text = m_pipeline->textOf(token);
    return text == nullptr ? "" : m_pipeline->decoder.bytesOf(*text);
}

}  // namespace kvscope
