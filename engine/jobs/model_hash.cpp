#include "engine/jobs/model_hash.h"

#include <algorithm>

#include "engine/support/sha256.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

std::string_view charactersOf(std::span<const std::byte> bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

std::string sampledHashOf(std::string start, const std::map<std::string, StoredTensor>& tensors) {
    constexpr size_t sampleBytes = 4096;
    for (const auto& [name, tensor] : tensors) {
        start += std::format("{} {} {}\n", name, tensor.dtype, joined(tensor.shape, ","));
        const size_t count = std::min(sampleBytes, tensor.bytes.size());
        const size_t last = tensor.bytes.size() - count;
        for (const size_t first : {size_t{0}, last / 2, last})
            start += charactersOf(tensor.bytes.subspan(first, count));
    }
    return sha256Of(std::as_bytes(std::span(start)));
}

std::string modelHashOf(const TensorStock& stock) {
    return sampledHashOf(stock.settings(), stock.stored());
}

}  // namespace kvscope
