#pragma once

#include "engine/gguf/gguf_header.h"
#include "engine/support/files.h"

namespace kvscope {

// By its ending or, since Ollama's have none, by its first bytes.
bool isGgufFile(const std::filesystem::path& path);

// A mapped GGUF file whose tensors all lie within it. Any part of a split model stands for the whole. Throws
// InputError.
class GgufFile {
public:
    explicit GgufFile(const std::filesystem::path& path);

    const GgufHeader& header() const { return m_header; }  // the first part's, with the tensors of all
    const GgufMetadata& metadata() const { return m_header.metadata; }
    const GgufTensors& tensors() const { return m_header.tensors; }
    std::span<const std::byte> headerBytes() const { return m_parts.front().bytes().first(m_header.bytes); }

private:
    GgufHeader mapPart(size_t index);

    std::vector<std::string> m_paths;
    std::vector<MappedFile> m_parts;
    GgufHeader m_header;
};

}  // namespace kvscope
