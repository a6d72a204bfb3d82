#include "engine/support/files.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <format>
#include <system_error>

#include "engine/support/carried_files.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuseReading(const fs::path& path) {
    throw InputError("Cannot read {}: {}. Check the path.", path.string(), lastSystemError());
}

[[noreturn]] void refuseSize(const fs::path& path, size_t limitBytes) {
    throw InputError("{} is larger than the limit of {}. Use a smaller file.", path.string(),
                     formatBytes(static_cast<double>(limitBytes)));
}

File openForReading(const fs::path& path) {
    File file(std::fopen(path.c_str(), "rbe"));
    if (!file) refuseReading(path);
    if (fs::is_directory(path)) throw InputError("{} is a folder. Name a file.", path.string());
    return file;
}

// Without its byte order mark, UTF-16 is mostly valid UTF-8. It has a NUL in each space and Latin letter, whereas a
// text may hold a stray one.
void refuseWideText(std::string_view text, const fs::path& path) {
    constexpr size_t strayNuls = 3;
    constexpr size_t bytesPerStrayNul = 64;
    if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
        throw InputError("{} is UTF-16, not UTF-8. Save it as UTF-8.", path.string());
    }
    const size_t nuls = std::ranges::count(text, '\0');
    if (nuls <= std::max(strayNuls, text.size() / bytesPerStrayNul)) return;
    throw InputError("{} holds {} NUL bytes, so it is UTF-16, binary or half written. {}", path.string(), nuls,
                     adviceToReplace(path, "Save it as UTF-8, or get it again."));
}

}  // namespace

std::string lastSystemError() {
    return std::generic_category().message(errno);
}

fs::path hubBlobOf(const fs::path& path) {
    std::error_code absent;
    const fs::path file = fs::canonical(path, absent);
    const fs::path folder = file.parent_path();
    const bool isBlob =
        folder.filename() == "blobs" && folder.parent_path().filename().string().starts_with("models--");
    return isBlob ? file : fs::path();
}

std::string adviceToReplace(const fs::path& path, std::string_view otherwise) {
    const fs::path blob = hubBlobOf(path);
    if (blob.empty()) return std::string(otherwise);
    return std::format("Delete {} and run again with the model's hub name, which downloads it anew.", blob.string());
}

MappedFile::MappedFile(const fs::path& path) {
    const File file = openForReading(path);
    struct stat status{};
    if (fstat(fileno(file.get()), &status) != 0) refuseReading(path);
    if (status.st_size == 0) return;
    const auto size = static_cast<size_t>(status.st_size);
    void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
    if (data == MAP_FAILED) refuseReading(path);
    m_bytes = {static_cast<const std::byte*>(data), size};
}

MappedFile::MappedFile(MappedFile&& other) noexcept : m_bytes(std::exchange(other.m_bytes, {})) {}

MappedFile::~MappedFile() {
    if (!m_bytes.empty()) munmap(const_cast<std::byte*>(m_bytes.data()), m_bytes.size());
}

std::string readTextFile(const fs::path& path, size_t limitBytes) {
    if (const std::string* text = carriedFile(path)) {
        if (text->size() > limitBytes) refuseSize(path, limitBytes);
        return *text;
    }
    const File file = openForReading(path);
    std::error_code isAPipe;
    if (const uintmax_t size = fs::file_size(path, isAPipe); !isAPipe && size > limitBytes)
        refuseSize(path, limitBytes);
    std::string text;
    std::array<char, 1 << 16> block{};
    while (const size_t got = std::fread(block.data(), 1, block.size(), file.get())) {
        text.append(block.data(), got);
        if (text.size() > limitBytes) refuseSize(path, limitBytes);
    }
    if (std::ferror(file.get()) != 0) refuseReading(path);
    refuseWideText(text, path);
    constexpr std::string_view byteOrderMark = "\xEF\xBB\xBF";
    if (text.starts_with(byteOrderMark)) text.erase(0, byteOrderMark.size());
    return text;
}

}  // namespace kvscope
