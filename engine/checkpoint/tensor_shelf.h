#pragma once

#include "engine/checkpoint/safetensors.h"

namespace kvscope {

// The tensors of a folder's safetensors files, as they are stored. Each can be taken once. Throws InputError.
class TensorShelf {
public:
    struct Entry {
        std::string name;
        const StoredTensor* tensor;
        SafetensorsFile* file;
    };

    explicit TensorShelf(const std::filesystem::path& folder);

    const std::vector<SafetensorsFile>& files() const { return m_files; }
    const std::map<std::string, Entry>& unused() const { return m_unused; }
    const std::vector<Entry>& taken() const { return m_taken; }
    bool has(const std::string& name) const { return m_unused.contains(name); }

    Entry take(const std::string& name);
    void discard(std::string_view prefix);

    static void requireShape(const Entry& entry, const std::vector<int64_t>& shape);
    // "The tensor NAME in FILE `fault`." and what to do.
    [[noreturn]] static void refuse(const Entry& entry, std::string_view fault);

private:
    std::string m_folder;
    std::vector<SafetensorsFile> m_files;
    std::map<std::string, Entry> m_unused;
    std::vector<Entry> m_taken;
};

}  // namespace kvscope
