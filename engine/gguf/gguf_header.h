#pragma once

#include <filesystem>

#include "engine/gguf/gguf_metadata.h"
#include "engine/gguf/tensor_types.h"
#include "engine/support/input_error.h"

namespace kvscope {

constexpr std::string_view ggufMagic = "GGUF";
constexpr size_t largestGgufHeaderBytes = size_t{128} << 20;
constexpr size_t mostGgufKeys = 1 << 14;
constexpr size_t mostGgufTensors = 1 << 16;
constexpr size_t mostGgufListItems = 1 << 22;
constexpr size_t longestGgufNameBytes = 1024;

struct GgufTensor {
    GgufTensorType type;
    std::vector<int64_t> shape;       // the outermost dimension first, as PyTorch has it
    size_t offset = 0;                // from the start of its file
    size_t bytes = 0;                 // 0 if its type cannot be decoded
    const std::byte* data = nullptr;  // set by GgufFile
    std::filesystem::path file{};
};

using GgufTensors = std::map<std::string, GgufTensor>;

// What one file says before its tensors' bytes. The tensors are aligned, and do not overlap.
struct GgufHeader {
    GgufMetadata metadata;
    GgufTensors tensors;
    size_t bytes = 0;
};

class GgufCutShort : public InputError {
public:
    GgufCutShort(const std::filesystem::path& path, size_t missingBytes);
};

// `start` is the file or its beginning, and must outlive the metadata. Throws InputError, which is a GgufCutShort if
// the header goes on past `start`.
GgufHeader readGgufHeader(std::span<const std::byte> start, const std::filesystem::path& path);

}  // namespace kvscope
