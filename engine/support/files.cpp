#include "engine/support/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <set>
#include <system_error>

#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
    void operator()(std::FILE* file) const noexcept { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

[[noreturn]] void refuseReading(const fs::path& path) {
    throw InputError("Cannot read {}: {}. Check the path.", path.string(), lastSystemError());
}

[[noreturn]] void refuseWriting(const fs::path& path) {
    throw InputError("Cannot write {}: {}. Choose another path.", path.string(), lastSystemError());
}

File openForReading(const fs::path& path) {
    File file(std::fopen(path.c_str(), "rbe"));
    if (!file) refuseReading(path);
    if (fs::is_directory(path)) throw InputError("{} is a folder. Name a file.", path.string());
    return file;
}

// Pipes and devices such as /dev/stdout are written in place: a rename would replace them.
bool isStream(const fs::path& path) {
    std::error_code unreadable;
    return fs::is_other(path, unreadable);
}

}  // namespace

std::string lastSystemError() {
    return std::generic_category().message(errno);
}

MappedFile::MappedFile(const fs::path& path) {
    const File file = openForReading(path);
    struct stat status {};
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
    const File file = openForReading(path);
    std::string text;
    std::array<char, 1 << 16> block{};
    while (const size_t got = std::fread(block.data(), 1, block.size(), file.get())) {
        text.append(block.data(), got);
        if (text.size() > limitBytes) {
            throw InputError("{} is larger than the limit of {}. Use a smaller file.", path.string(),
                             formatBytes(static_cast<double>(limitBytes)));
        }
    }
    if (std::ferror(file.get()) != 0) refuseReading(path);
    constexpr std::string_view byteOrderMark = "\xEF\xBB\xBF";
    if (text.starts_with(byteOrderMark)) text.erase(0, byteOrderMark.size());
    return text;
}

void writeFile(const fs::path& path, std::string_view contents) {
    requireWritable(path);
    const bool inPlace = isStream(path);
    const fs::path target = inPlace ? path : fs::weakly_canonical(path);
    const fs::path draft = inPlace ? path : target.parent_path() / fmt::format(".kvscope-{}.tmp", gettid());
    const File file(std::fopen(draft.c_str(), "wbe"));
    if (!file) refuseWriting(path);
    std::error_code absent;
    const fs::file_status earlier = fs::status(target, absent);
    if (fs::is_regular_file(earlier)) fs::permissions(draft, earlier.permissions());

    const bool written = std::fwrite(contents.data(), 1, contents.size(), file.get()) == contents.size() &&
                         std::fflush(file.get()) == 0 &&
                         (inPlace || (fsync(fileno(file.get())) == 0 && rename(draft.c_str(), target.c_str()) == 0));
    if (written) return;
    const std::string reason = lastSystemError();
    if (!inPlace) unlink(draft.c_str());
    throw std::runtime_error(fmt::format("Cannot write {}: {}.", path.string(), reason));
}

void requireWritable(const fs::path& path) {
    if (isStream(path)) return;
    std::error_code unreadable;
    if (path.empty() || fs::is_directory(path, unreadable)) {
        throw InputError("Cannot write to the folder '{}'. Name a file.", path.string());
    }
    if (access(path.c_str(), W_OK) != 0 && errno != ENOENT) refuseWriting(path);
    if (access((fs::absolute(path).parent_path() / ".").c_str(), W_OK) != 0) refuseWriting(path);
}

void requireOutputs(std::initializer_list<fs::path> outputs, std::initializer_list<fs::path> inputs) {
    std::set<fs::path> taken;
    std::error_code unreadable;
    for (const fs::path& input : inputs) taken.insert(fs::weakly_canonical(input, unreadable));
    for (const fs::path& output : outputs) {
        if (output.empty() || isStream(output)) continue;
        requireWritable(output);
        if (!taken.insert(fs::weakly_canonical(fs::absolute(output))).second) {
            throw InputError("{} is named twice, and writing it would lose what it holds. Choose another path.",
                             output.string());
        }
    }
}

}  // namespace kvscope
