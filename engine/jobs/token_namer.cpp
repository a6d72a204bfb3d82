#include "engine/jobs/token_namer.h"

namespace kvscope {

void TokenNamer::name(std::span<const int32_t> tokens) {
    if (m_tokenizer == nullptr) return;
    TokenTexts texts;
    for (const int32_t token : tokens) {
        if (!m_named.insert(token).second) continue;
        texts.tokens.push_back(token);
        texts.texts.push_back(m_tokenizer->bytesOf(token));
        if (texts.tokens.size() == TokenTexts::mostTokens) m_job.send(std::exchange(texts, {}));
    }
    if (!texts.tokens.empty()) m_job.send(texts);
}

}  // namespace kvscope
