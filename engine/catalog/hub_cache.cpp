#include "engine/catalog/hub_cache.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <utility>

#include "engine/support/files.h"

namespace kvscope {
namespace {

namespace fs = std::filesystem;

constexpr size_t commitDigits = 40;
constexpr size_t longestBlobName = 128;

std::string folderNameOf(std::string model) {
    if (const size_t slash = model.find('/'); slash != std::string::npos) model.replace(slash, 1, "--");
    return "models--" + model;
}

}  // namespace

bool isHex(std::string_view text, size_t digits) {
    return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool isCommit(std::string_view text) {
    return isHex(text, commitDigits);
}

bool isBlobName(std::string_view etag) {
    const auto isPlain = [](unsigned char letter) {
        return std::isalnum(letter) != 0 || letter == '-' || letter == '_';
    };
    return !etag.empty() && etag.size() <= longestBlobName && std::ranges::all_of(etag, isPlain);
}

HubCache::HubCache(const fs::path& root, const std::string& model)
    : m_folder(root / folderNameOf(model)), m_locks(root / ".locks" / folderNameOf(model)) {
    std::ifstream(m_folder / "refs" / "main") >> m_commit;
    if (!isCommit(m_commit)) m_commit.clear();
}

bool HubCache::has(const std::string& file) const {
    std::error_code unreadable;  // left to the download, which names the cause
    return !m_commit.empty() && fs::is_regular_file(snapshot() / file, unreadable);
}

fs::path HubCache::absenceMarker(const std::string& file) const {
    return m_folder / ".no_exist" / m_commit / file;
}

bool HubCache::knowsAbsent(const std::string& file) const {
    return !m_commit.empty() && fs::exists(absenceMarker(file));
}

void HubCache::prepareForBlobs() const {
    for (const char* part : {"blobs", "refs", "snapshots"}) fs::create_directories(m_folder / part);
    fs::create_directories(m_locks);
}

void HubCache::link(const std::string& commit, const std::string& file, const std::string& etag) {
    const bool isFirst = std::exchange(m_commit, commit).empty();
    const fs::path folder = (snapshot() / file).parent_path();
    fs::create_directories(folder);
    if (!has(file)) {
        fs::remove(snapshot() / file);  // a link whose blob is gone
        fs::create_symlink(blob(etag).lexically_relative(folder), snapshot() / file);
    }
    if (isFirst) writeFile(m_folder / "refs" / "main", commit);
}

void HubCache::noteAbsent(const std::string& file) const {
    if (m_commit.empty()) return;
    // Only saves a later request, so a cache that cannot be written is no fault.
    std::error_code readOnly;
    fs::create_directories(absenceMarker(file).parent_path(), readOnly);
    const std::ofstream marker(absenceMarker(file));
}

}  // namespace kvscope
