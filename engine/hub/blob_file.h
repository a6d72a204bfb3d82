#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

namespace kvscope {

// A file of the hub cache, open for reading and writing; it is made if it is missing. Failures throw
// std::filesystem::filesystem_error.
class BlobFile {
public:
    explicit BlobFile(std::filesystem::path path);
    BlobFile(const BlobFile&) = delete;
    BlobFile& operator=(const BlobFile&) = delete;
    ~BlobFile();

    int64_t size() const { return m_size; }
    // Drops whatever lies at or after `offset` first.
    void writeAt(int64_t offset, std::string_view bytes);
    void flush() const;

    // Takes the lock that huggingface_hub takes, until the file closes. Calls `tick` while another process has it.
    void lock(const std::function<void()>& tick) const;

private:
    [[noreturn]] void fail() const;

    std::filesystem::path m_path;
    int m_descriptor = -1;
    int64_t m_size = 0;
};

// The hub's ETag is the SHA-256 of a large file, and the Git object id of a small one. Any other ETag is no hash, and
// passes.
bool matchesEtag(const std::filesystem::path& path, const std::string& etag, const std::function<void()>& tick);

}  // namespace kvscope
