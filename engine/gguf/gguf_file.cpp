#include "engine/gguf/gguf_file.h"

#include <fstream>

#include "engine/gguf/file_names.h"

namespace kvscope {

bool isGgufFile(const std::filesystem::path& path) {
    std::error_code unreadable;
    if (!std::filesystem::is_regular_file(path, unreadable)) return false;
    if (hasGgufEnding(path.string())) return true;
    std::string start(ggufMagic.size(), '\0');
    std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
    return start == ggufMagic;
}

GgufFile::GgufFile(const std::filesystem::path& path) : m_paths(ggufPartsOf(path.string())), m_header(mapPart(0)) {
    for (size_t index = 1; index < m_paths.size(); ++index) {
        GgufTensors more = mapPart(index).tensors;
        m_header.tensors.merge(more);
        if (!more.empty()) {
            throw InputError("The tensor {:.80} is in {} and in an earlier part. Get all parts of one model again.",
                             more.begin()->first, m_paths[index]);
        }
        if (tensors().size() > mostGgufTensors)
            throw InputError("{} has more than the limit of {} tensors.", m_paths.front(), mostGgufTensors);
    }
    const auto found = static_cast<int>(tensors().size());
    if (const int declared = metadata().whole("split.tensors.count", found); m_paths.size() > 1 && declared != found) {
        throw InputError("{} declares {} tensors, but its parts hold {}. Get all parts of one model again.",
                         m_paths.front(), declared, found);
    }
}

GgufHeader GgufFile::mapPart(size_t index) {
    const std::filesystem::path path = m_paths[index];
    std::error_code unreadable;
    if (m_paths.size() > 1 && !std::filesystem::is_regular_file(path, unreadable)) {
        throw InputError("{} is missing, and the model is split into {} files. Put them all in one folder.",
                         path.string(), m_paths.size());
    }
    const std::span<const std::byte> bytes = m_parts.emplace_back(path).bytes();
    GgufHeader header = readGgufHeader(bytes, path);
    const size_t parts = std::max(header.metadata.whole("split.count", 1), 1);
    const size_t place = header.metadata.whole("split.no", 0);
    if (parts != m_paths.size() || place != index) {
        throw InputError("{} is part {} of {} of a model, so its name must end in -{:05}-of-{:05}.gguf. Rename it.",
                         path.string(), place + 1, parts, place + 1, parts);
    }
    size_t end = 0;
    for (const auto& [name, tensor] : header.tensors) end = std::max(end, tensor.offset + tensor.bytes);
    if (end > bytes.size()) throw GgufCutShort(path, end - bytes.size());
    for (auto& [name, tensor] : header.tensors) {
        tensor.data = bytes.data() + tensor.offset;
        tensor.file = path;
    }
    return header;
}

}  // namespace kvscope
