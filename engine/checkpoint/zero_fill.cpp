#include "engine/checkpoint/zero_fill.h"

#include <algorithm>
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

}  // namespace

std::string checkForZeroFill(const std::vector<SafetensorsFile>& files) {
    std::string warning;
    for (const SafetensorsFile& file : files) {
        for (const auto& [name, tensor] : file.tensors()) {
            if (!name.ends_with(".weight")) continue;
            const Bytes bytes = tensor.bytes;
            const bool ofVocabulary = name.ends_with("embed_tokens.weight") || name == "lm_head.weight";
            if (!hasGap(bytes.first(bytes.size() - (ofVocabulary ? bytes.size() / partsOfVocabulary : 0)))) continue;
            if ((ofVocabulary || tensor.shape.size() == 1) && allZero(bytes)) {
                throw InputError("The tensor {} in {} is all zeros, as after a download that broke off. {}", name,
                                 file.path().string(), adviceToReplace(file.path(), "Download or copy it again."));
            }
            if (!warning.empty()) continue;
            warning = std::format(
                "The weights hold long runs of zeros, first in {} of {}. Unless the model is pruned, its download "
                "broke "
                "off and the results are void: get that file again.",
                name, file.path().filename().string());
        }
    }
    return warning;
}

}  // namespace kvscope
