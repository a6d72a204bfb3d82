#include "engine/hub/blob_file.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <format>
#include <fstream>
#include <memory>
#include <thread>
#include <vector>

#include "engine/catalog/hub_cache.h"
#include "engine/support/hex_text.h"

namespace kvscope {
namespace {

namespace fs = std::filesystem;

constexpr size_t sha256Digits = 64;
constexpr size_t hashBlockBytes = 1 << 20;
constexpr std::chrono::milliseconds lockPollInterval{100};

void requireHashed(int result) {
    if (result != 1) throw std::runtime_error("OpenSSL could not hash a downloaded file.");
}

}  // namespace

BlobFile::BlobFile(fs::path path)
    : m_path(std::move(path)), m_descriptor(open(m_path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666)) {
    if (m_descriptor < 0) fail();
    m_size = lseek(m_descriptor, 0, SEEK_END);
}

BlobFile::~BlobFile() {
    close(m_descriptor);
}

void BlobFile::fail() const {
    throw fs::filesystem_error("hub cache", m_path, std::error_code(errno, std::generic_category()));
}

void BlobFile::writeAt(int64_t offset, std::string_view bytes) {
    if (offset != m_size && ftruncate(m_descriptor, offset) != 0) fail();
    m_size = offset;
    while (!bytes.empty()) {
        const ssize_t written = pwrite(m_descriptor, bytes.data(), bytes.size(), m_size);
        if (written < 0) fail();
        bytes.remove_prefix(written);
        m_size += written;
    }
}

void BlobFile::flush() const {
    if (fsync(m_descriptor) != 0) fail();
}

void BlobFile::lock(const std::function<void()>& tick) const {
    while (flock(m_descriptor, LOCK_EX | LOCK_NB) != 0) {
        if (errno == ENOSYS || errno == ENOLCK) return;  // some cluster file systems; the hash is still checked
        if (errno != EWOULDBLOCK) fail();
        tick();
        std::this_thread::sleep_for(lockPollInterval);
    }
}

bool matchesEtag(const fs::path& path, const std::string& etag, const std::function<void()>& tick) {
    const bool isGitObject = isCommit(etag);
    if (!isGitObject && !isHex(etag, sha256Digits)) return true;
    const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    requireHashed(EVP_DigestInit(hash.get(), isGitObject ? EVP_sha1() : EVP_sha256()));
    if (isGitObject) {
        const std::string header = std::format("blob {}", fs::file_size(path));
        requireHashed(EVP_DigestUpdate(hash.get(), header.c_str(), header.size() + 1));  // its final zero counts
    }
    std::ifstream file(path, std::ios::binary);
    std::vector<char> block(hashBlockBytes);
    while (file.read(block.data(), std::ssize(block)).gcount() > 0) {
        requireHashed(EVP_DigestUpdate(hash.get(), block.data(), file.gcount()));
        tick();
    }
    std::vector<unsigned char> digest(etag.size() / 2);
    requireHashed(EVP_DigestFinal(hash.get(), digest.data(), nullptr));
    return hexText(digest) == etag;
}

}  // namespace kvscope
