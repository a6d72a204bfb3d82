#include "engine/checkpoint/zero_fill.h"

#include <algorithm>
#include <array>
#include <format>

#include "engine/support/input_error.h"

namespace kvscope {
namespace {

using Bytes = std::span<const std::byte>;

// Longer than a row, since single rows are zero in sound models. Sound weights cost one page a stride.
constexpr size_t probeBytes = size_t{64} << 10;
constexpr size_t strideBytes = size_t{1} << 20;
// A vocabulary may be padded with rows of zeros, up to one part in so many.
constexpr size_t partsOfVocabulary = 32;

bool allZero(Bytes bytes) {
    return std::ranges::all_of(bytes, [](std::byte each) { return each == std::byte{}; });
}

bool hasGap(Bytes bytes) {
    const size_t length = std::min(probeBytes, bytes.size());
    for (size_t start = 0; start + length < bytes.size(); start += strideBytes) {
        if (allZero(bytes.subspan(start, length))) return true;
    }
    return allZero(bytes.last(length));
}

bool holdsWeights(const std::string& name) {
    constexpr std::array endings{"weight", "weight_packed", "_proj", "_proj_blocks"};
    return std::ranges::any_of(endings, [&](const char* ending) { return name.ends_with(ending); });
}

}  // namespace

std::string checkForZeroFill(const std::string& name, const StoredTensor& tensor, bool ofVocabulary,
                             const std::filesystem::path& file) {
    const Bytes bytes = tensor.bytes;
    if (!holdsWeights(name)) return {};
    if (!hasGap(bytes.first(bytes.size() - (ofVocabulary ? bytes.size() / partsOfVocabulary : 0)))) return {};
    if ((ofVocabulary || tensor.shape.size() == 1) && allZero(bytes)) {
        throw InputError("The tensor {} in {} is all zeros, as after a download that broke off. {}", name,
                         file.string(), adviceToReplace(file, "Download or copy it again."));
    }
    return std::format(
        "The weights hold long runs of zeros, first in {} of {}. Unless the model is pruned, its download broke off "
        "and the results are void: get that file again.",
        name, file.filename().string());
}

std::string checkForZeroFill(std::span<const TensorShelf::Entry> tensors, bool normsMayBeZero) {
    std::string warning;
    for (const auto& [name, tensor, file] : tensors) {
        if (tensor->shape.size() == 1 && normsMayBeZero) continue;
        const bool ofVocabulary = name.contains("embed_tokens") || name.ends_with("lm_head.weight");
        const std::string found = checkForZeroFill(name, *tensor, ofVocabulary, file->path());
        if (warning.empty()) warning = found;
    }
    return warning;
}

}  // namespace kvscope
