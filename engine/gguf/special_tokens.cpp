#include "engine/gguf/special_tokens.h"

#include <algorithm>
#include <array>
#include <format>

namespace kvscope {

std::optional<int32_t> ggufTokenFor(const GgufMetadata& metadata, std::string_view role) {
    if (!metadata.has(ggufTokensKey)) return {};
    constexpr std::array<std::string_view, 3> sentencePieceRoles{"unknown", "bos", "eos"};  // by id
    const auto* usual = std::ranges::find(sentencePieceRoles, role);
    const bool hasUsual = usual != sentencePieceRoles.end() && metadata.text("tokenizer.ggml.model", "") == "llama";
    // Converters write -1 for none.
    const double id = metadata.number(std::format("tokenizer.ggml.{}_token_id", role),
                                      hasUsual ? static_cast<double>(usual - sentencePieceRoles.begin()) : -1);
    if (id < 0 || id >= static_cast<double>(metadata.count(ggufTokensKey))) return {};
    return static_cast<int32_t>(id);
}

std::vector<int32_t> ggufEndTokens(const GgufMetadata& metadata) {
    constexpr auto endTexts = std::to_array<std::string_view>(
        {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<eos>",
         "<turn|>", "<|tool_response>", "<|return|>", "<|call|>", "<｜end▁of▁sentence｜>"});
    std::vector<int32_t> ends;
    if (!metadata.has(ggufTokensKey)) return ends;
    const std::array declared{ggufTokenFor(metadata, "eos"), ggufTokenFor(metadata, "eot"),
                              ggufTokenFor(metadata, "eom")};
    for (int32_t id = 0; const std::string_view text : metadata.texts(ggufTokensKey)) {
        const bool isUsual = text.starts_with('<') && std::ranges::contains(endTexts, text);
        if (isUsual || id == declared[0] || id == declared[1] || id == declared[2]) ends.push_back(id);
        ++id;
    }
    return ends;
}

}  // namespace kvscope
