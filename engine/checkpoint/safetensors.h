#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/support/files.h"
#include "kernels/rows.h"

namespace kvscope {

struct StoredTensor {
    std::string dtype;  // as the file spells it
    std::vector<int64_t> shape;
    std::span<const std::byte> bytes;
};

// A mapped safetensors file whose header has been checked. Throws InputError.
class SafetensorsFile {
public:
    explicit SafetensorsFile(const std::filesystem::path& path);

    const std::filesystem::path& path() const { return m_path; }
    const std::map<std::string, StoredTensor>& tensors() const { return m_tensors; }

    // The first dimension gives the rows (of a vector: one) and the rest the columns. Refuses a missing tensor and a
    // type other than F32, F16 or BF16. The view lasts as long as the file.
    HostTensor floats(const std::string& name);
    // Of a tensor that is there, aligned to its type.
    const std::byte* alignedBytes(const std::string& name);

private:
    std::filesystem::path m_path;
    MappedFile m_file;
    std::map<std::string, StoredTensor> m_tensors;
    std::map<std::string, std::vector<std::byte>> m_alignedCopies;
};

void writeSafetensors(const std::filesystem::path& path, const std::map<std::string, StoredTensor>& tensors);

}  // namespace kvscope
