#pragma once

#include <filesystem>
#include <string>

namespace kvscope {

bool isHex(std::string_view text, size_t digits);
bool isCommit(std::string_view text);
// Whether a server's ETag is safe as the name of a blob.
bool isBlobName(std::string_view etag);

// One model's part of the standard hub cache:
//
//   models--OWNER--NAME/blobs/ETAG               a file's bytes
//   models--OWNER--NAME/snapshots/COMMIT/FILE    a link to them
//   models--OWNER--NAME/.no_exist/COMMIT/FILE    says that the commit has no such file
//   models--OWNER--NAME/refs/main                the commit in use
//   .locks/models--OWNER--NAME/ETAG.lock         held while a blob is written
class HubCache {
public:
    HubCache(const std::filesystem::path& root, const std::string& model);

    const std::filesystem::path& folder() const { return m_folder; }
    const std::string& commit() const { return m_commit; }  // empty until the model has a file here
    std::filesystem::path snapshot() const { return m_folder / "snapshots" / m_commit; }
    std::filesystem::path blob(const std::string& etag) const { return m_folder / "blobs" / etag; }
    std::filesystem::path lock(const std::string& etag) const { return m_locks / (etag + ".lock"); }

    bool has(const std::string& file) const;
    bool knowsAbsent(const std::string& file) const;

    void prepareForBlobs() const;
    void link(const std::string& commit, const std::string& file, const std::string& etag);
    void noteAbsent(const std::string& file) const;

private:
    std::filesystem::path absenceMarker(const std::string& file) const;

    std::filesystem::path m_folder;
    std::filesystem::path m_locks;
    std::string m_commit;
};

}  // namespace kvscope
