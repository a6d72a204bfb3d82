#include "engine/tokenizer/gguf_splitting.h"

#include <algorithm>
#include <format>

namespace kvscope::tokenizer {
namespace {

// Pieces that several patterns share, as macros so that the patterns stay literals.
#define KV_CONTRACTION R"('(?:[sStTmMdD]|[rRvV][eE]|[lL][lL]))"
#define KV_BEFORE_WORD R"([^\r\n\p{L}\p{N}]?)"
#define KV_SPACES R"(|\s*[\r\n]+|\s+(?!\S)|\s+)"
#define KV_WORDS_AND(digits) \
    KV_CONTRACTION "|" KV_BEFORE_WORD R"(\p{L}+|)" digits R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" KV_SPACES
// llama.cpp tells letter case apart in ASCII only.
#define KV_CASED_WORD KV_BEFORE_WORD R"((?:[^\P{L}a-z]*[^\P{L}A-Z]+|[^\P{L}a-z]+[^\P{L}A-Z]*))"
#define KV_CASED_REST R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)" KV_SPACES

constexpr std::string_view gpt2Pieces = R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view llama3Pieces = KV_WORDS_AND(R"(\p{N}{1,3})");

constexpr auto splittings = std::to_array<GgufSplitting>({
    {"llama3 llama-v3 llama-bpe falcon3 falcon-h1 pixtral midm-2.0 lfm2", {llama3Pieces}, true, true},
    {"dbrx smaug-bpe glm4 chatglm-bpe", {llama3Pieces}},
    {"qwen2 deepseek-r1-qwen kormo megrez stablelm2 hunyuan solar-open grok-2", {KV_WORDS_AND(R"(\p{N})")}},
    {"qwen35", {KV_CONTRACTION "|" KV_BEFORE_WORD R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" KV_SPACES}},
    {"gpt-2 phi-2 gigachat a.x-4.0 mellum exaone4 mpt olmo jais trillion", {gpt2Pieces}},
    {"smollm starcoder refact command-r codeshell exaone minerva-7b", {R"(\p{N})", gpt2Pieces}},
    {"tekken", {KV_CASED_WORD R"(|\p{N})" KV_CASED_REST}, true, true},
    {"gpt-4o llama4 kanana2 minimax-m2", {KV_CASED_WORD "(?:" KV_CONTRACTION R"()?|\p{N}{1,3})" KV_CASED_REST}},
    {"deepseek-coder",
     {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", R"([^\s\x{0}-\x{7FF}\x{9FA6}-\x{ABFF}\x{E000}-\x{10FFFF}]+)",
      R"(\p{N})"}},
    {"deepseek-v3 hunyuan-dense",
     {R"(\p{N}{1,3})", R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)",
      R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)" KV_SPACES}},
    {"falcon", {R"([\p{P}$+<=>^~|`]+)", gpt2Pieces, "[0-9]{3}"}},
    {"default", {R"([\p{P}$+<=>^~|]+)", gpt2Pieces, R"(\p{N}+)", "[0-9]{3}"}},
});

#undef KV_CONTRACTION
#undef KV_BEFORE_WORD
#undef KV_SPACES
#undef KV_WORDS_AND
#undef KV_CASED_WORD
#undef KV_CASED_REST

}  // namespace

const GgufSplitting* findGgufSplitting(std::string_view name) {
    const auto* found = std::ranges::find_if(splittings, [&](const GgufSplitting& each) {
        return std::format(" {} ", each.names).contains(std::format(" {} ", name));
    });
    return found == splittings.end() ? nullptr : found;
}

}  // namespace kvscope::tokenizer
