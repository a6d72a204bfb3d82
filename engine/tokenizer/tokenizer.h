#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvscope {

// The BPE tokenizer that a model's tokenizer.json or GGUF file describes. Throws InputError, naming what it does not
// implement.
class Tokenizer {
public:
    explicit Tokenizer(const std::filesystem::path& path);
    ~Tokenizer();

    // With the special tokens that the post-processor adds, as the `tokenizers` library's encode() gives. The text
    // must be valid UTF-8.
    std::vector<int32_t> encode(std::string_view text) const;

    // Without those.
    std::vector<int32_t> encodeBare(std::string_view text) const;

    // The token that encode() puts before every text, if any.
    std::optional<int32_t> startToken() const;

    // Valid UTF-8, special tokens included. An id outside the vocabulary gives nothing.
    std::string decode(std::span<const int32_t> tokens) const;
    // What the token stands for in the middle of a text, which may be part of a character.
    std::string bytesOf(int32_t token) const;

private:
    struct Pipeline;
    std::unique_ptr<const Pipeline> m_pipeline;
};

}  // namespace kvscope
