#pragma once

#include <optional>

#include "engine/cache/kv_cache.h"
#include "engine/jobs/model_setup.h"
#include "engine/tokenizer/tokenizer.h"

namespace kvscope {

// The tokens of a comparison, cut into windows as llama-perplexity cuts them.
class Corpus {
public:
    // Throws InputError.
    Corpus(const CompareRequest& request, int ctx, ModelSetup& setup);
    // Whole windows, end to end and used as given. The tokenizer only names them.
    Corpus(std::string name, std::vector<int32_t> tokens, int ctx,
           const std::optional<std::filesystem::path>& tokenizerFile);

    const std::string& name() const { return m_name; }
    int windows() const { return m_windows; }
    // All that the text holds, of which a run takes the first windows().
    int available() const { return static_cast<int>(m_tokens.size() / m_ctx); }
    std::vector<int32_t> window(int index) const;
    // Null for tokens that were given as ids.
    const Tokenizer* tokenizer() const { return m_tokenizer ? &*m_tokenizer : nullptr; }

private:
    int m_ctx;
    int m_windows = 0;
    std::string m_name;
    std::optional<Tokenizer> m_tokenizer;
    std::vector<int32_t> m_tokens;
    std::optional<int32_t> m_startToken;  // takes the place of each window's first token
};

// A window's first half is its prompt, and its last token has nothing to predict.
constexpr int firstScored(int ctx) {
    return ctx / 2;
}

constexpr int scoredCount(int ctx) {
    return ctx - 1 - firstScored(ctx);
}

constexpr CacheDemand windowDemand(int ctx) {
    return {.longestSequence = ctx, .longestPrompt = firstScored(ctx)};
}

// The next tokens of a window. A prefix cache stores its prompt and fetches it once.
constexpr Feed windowFeed(Sequence sequence, int tokens, int ctx, int diffusionBlock = 0) {
    return {sequence, tokens, firstScored(ctx), true, greater(1, diffusionBlock)};
}

}  // namespace kvscope
