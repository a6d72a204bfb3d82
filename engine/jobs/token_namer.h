#pragma once

#include <unordered_set>

#include "engine/jobs/job.h"
#include "engine/tokenizer/tokenizer.h"

namespace kvscope {

// Sends the text of each token once, before the first record that holds it.
class TokenNamer {
public:
    // Without a tokenizer it sends nothing.
    TokenNamer(const Tokenizer* tokenizer, const Job& job) : m_tokenizer(tokenizer), m_job(job) {}

    void name(std::span<const int32_t> tokens);

private:
    const Tokenizer* m_tokenizer;
    const Job& m_job;
    std::unordered_set<int32_t> m_named;
};

}  // namespace kvscope
