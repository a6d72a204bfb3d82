#include "engine/tokenizer/gguf_tokenizer.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "engine/gguf/special_tokens.h"
#include "engine/support/input_error.h"
#include "engine/tokenizer/gguf_splitting.h"
#include "engine/tokenizer/setting.h"
#include "engine/tokenizer/utf8.h"

namespace kvscope::tokenizer {
namespace {

using nlohmann::json;

constexpr std::string_view spaceMark = "▁";

json replacing(std::string_view text, std::string_view replacement) {
    return {{"type", "Replace"}, {"pattern", {{"String", text}}}, {"content", replacement}};
}

json isolating(std::string_view pattern) {
    return {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}, {"invert", false}};
}

json sequenceOf(std::string_view key, json steps) {
    return {{"type", "Sequence"}, {key, std::move(steps)}};
}

class GgufTokenizerReader {
public:
    explicit GgufTokenizerReader(const GgufMetadata& metadata) : m_metadata(metadata) {}

    json read() && {
        const std::string_view kind = m_metadata.text("tokenizer.ggml.model", "none");
        if (kind != "gpt2" && kind != "llama" && kind != "gemma4") refuseUnknown("tokenizer", kind);
        m_root["model"] = {{"type", "BPE"}, {"as_llama_cpp", true}};
        readVocabulary();
        if (kind == "llama") {
            m_root["model"]["scores"] = perToken("tokenizer.ggml.scores", 0);
            markSpaces(m_metadata.flag("tokenizer.ggml.add_space_prefix", true));
            frame(m_metadata.flag(startKey, true));
            return std::move(m_root);
        }
        readMerges();
        if (kind == "gemma4") {
            markSpaces(false);
            m_root["pre_tokenizer"] = isolating(R"(\n+)");
            frame(true);  // early files wrongly say otherwise
        } else {
            spellAsBytes();
        }
        return std::move(m_root);
    }

private:
    static constexpr std::string_view startKey = "tokenizer.ggml.add_bos_token";

    [[noreturn]] void refuseUnknown(std::string_view what, std::string_view name) const {
        throw InputError(
            "{} has the {} {}, which KVScope does not implement. Tokenize the text with llama-tokenize and give the "
            "ids with --tokens.",
            m_metadata.source(), what, inQuotes(name));
    }

    std::vector<double> perToken(std::string_view key, double fallback) const {
        if (!m_metadata.has(key)) return std::vector(m_texts.size(), fallback);
        std::vector<double> values = m_metadata.numbers(key);
        if (values.size() < m_texts.size()) m_metadata.refuse(key, "as long as the list of tokens");
        return values;
    }

    void readVocabulary() {
        // Unknown, control and user-defined tokens are found in the text before it is cut into words.
        constexpr double normal = 1;
        constexpr double control = 3;
        constexpr std::array foundFirst{2.0, control, 4.0};
        if (m_metadata.count(ggufTokensKey) > largestTokenId + 1)
            m_metadata.refuse(ggufTokensKey, std::format("at most {} tokens", largestTokenId + 1));
        m_texts = m_metadata.texts(ggufTokensKey);
        std::vector<double> kinds = perToken("tokenizer.ggml.token_type", normal);
        for (const int32_t id : ggufEndTokens(m_metadata)) kinds[id] = control;
        json& vocabulary = m_root["model"]["vocab"] = json::object();
        m_known.reserve(m_texts.size());
        for (size_t id = 0; id < m_texts.size(); ++id) {
            const std::string_view text = m_texts[id];
            if (text.empty() || validUtf8Bytes(text) < text.size()) continue;  // no text gives such a token
            if (!m_known.insert(text).second)
                m_metadata.refuse(ggufTokensKey, std::format("without repeats, but has {} twice", inQuotes(text)));
            vocabulary[std::string(text)] = id;
            if (!std::ranges::contains(foundFirst, kinds[id])) continue;
            m_root["added_tokens"].push_back({{"content", text},
                                              {"normalized", false},
                                              {"single_word", false},
                                              {"lstrip", false},
                                              {"rstrip", false}});
        }
    }

    // As in llama.cpp, a merge that is listed twice keeps its first rank, and one without tokens is no fault.
    void readMerges() {
        json& merges = m_root["model"]["merges"] = json::array();
        std::unordered_set<std::string_view> seen;
        std::string result;
        for (const std::string_view line : m_metadata.texts("tokenizer.ggml.merges")) {
            const size_t space = line.find(' ', 1);
            if (space == std::string_view::npos) continue;
            const std::string_view left = line.substr(0, space);
            const std::string_view right = line.substr(space + 1);
            const bool hasTokens = m_known.contains(left) && m_known.contains(right) &&
                                   m_known.contains(result.assign(left).append(right));
            if (!hasTokens || !seen.insert(line).second) continue;
            merges.push_back(result.contains(' ') ? json::array({left, right}) : json(line));
        }
    }

    void markSpaces(bool prependsSpace) {
        json normalizers = json::array({replacing(" ", spaceMark)});
        json decoders = json::array({replacing(spaceMark, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}});
        if (prependsSpace) {
            normalizers.push_back({{"type", "Prepend"}, {"prepend", spaceMark}});
            decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1U}, {"stop", 0U}});
        }
        m_root["normalizer"] = sequenceOf("normalizers", std::move(normalizers));
        m_root["decoder"] = sequenceOf("decoders", std::move(decoders));
        m_root["model"]["byte_fallback"] = true;
    }

    void spellAsBytes() {
        const std::string_view name = m_metadata.text("tokenizer.ggml.pre", "default");
        const GgufSplitting* splitting = findGgufSplitting(name);
        if (splitting == nullptr) refuseUnknown("pre-tokenizer", name);
        json steps = json::array();
        for (const std::string_view pattern : splitting->patterns) {
            if (!pattern.empty()) steps.push_back(isolating(pattern));
        }
        steps.push_back({{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}});
        m_root["pre_tokenizer"] = sequenceOf("pretokenizers", std::move(steps));
        m_root["decoder"] = {{"type", "ByteLevel"}};
        m_root["model"]["ignore_merges"] = splitting->prefersWholeWords;
        frame(m_metadata.flag(startKey, splitting->addsStart));
    }

    void frame(bool addsStart) {
        json& processor = m_root["post_processor"] = {{"type", "TemplateProcessing"}};
        const auto add = [&](const std::string& role) {
            const std::optional<int32_t> id = ggufTokenFor(m_metadata, role);
            if (!id) m_metadata.refuse(std::format("tokenizer.ggml.{}_token_id", role), "the id of a token");
            processor["single"].push_back({{"SpecialToken", {{"id", role}}}});
            processor["special_tokens"][role]["ids"].push_back(static_cast<uint32_t>(*id));
        };
        if (addsStart) add("bos");
        processor["single"].push_back({{"Sequence", {{"id", "A"}}}});
        if (m_metadata.flag("tokenizer.ggml.add_eos_token", false)) add("eos");
    }

    const GgufMetadata& m_metadata;
    std::vector<std::string_view> m_texts;
    std::unordered_set<std::string_view> m_known;
    json m_root;
};

}  // namespace

json describeGgufTokenizer(const GgufMetadata& metadata) {
    return GgufTokenizerReader(metadata).read();
}

}  // namespace kvscope::tokenizer
