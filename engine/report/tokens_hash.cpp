#include "engine/report/tokens_hash.h"

#include <openssl/sha.h>

#include <bit>

#include "engine/support/hex_text.h"

namespace kvscope {

std::optional<std::string> tokensHash(const RunResults& results) {
    static_assert(std::endian::native == std::endian::little);
    std::vector<int32_t> ids;
    for (const WindowTokens& window : results.tokens) ids.append_range(window.tokens);
    std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
    const auto* bytes = reinterpret_cast<const unsigned char*>(ids.data());
    if (ids.empty() || SHA256(bytes, std::span(ids).size_bytes(), digest.data()) == nullptr) return std::nullopt;
    return hexText(digest);
}

}  // namespace kvscope
