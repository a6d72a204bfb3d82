#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvscope {

// The text for errno.
std::string lastSystemError();

struct CloseFile {
    void operator()(std::FILE* file) const noexcept { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

// Where the hub cache keeps the file's bytes; empty for any other file.
std::filesystem::path hubBlobOf(const std::filesystem::path& path);

// The way out for a damaged file. One in the hub cache is taken on trust until it is deleted, so that gets its own.
std::string adviceToReplace(const std::filesystem::path& path, std::string_view otherwise);

// Pipes, devices and open descriptors ("-", /dev/stdout, /dev/fd/3) are written in place, after what they hold.
bool isStream(const std::filesystem::path& path);
bool isStandardOutput(const std::filesystem::path& path);

// All of these throw InputError with the path and the system's reason when a file cannot be opened or created.

class MappedFile {
public:
    explicit MappedFile(const std::filesystem::path& path);
    MappedFile(MappedFile&& other) noexcept;
    MappedFile& operator=(MappedFile&&) = delete;
    ~MappedFile();

    std::span<const std::byte> bytes() const { return m_bytes; }

private:
    std::span<const std::byte> m_bytes;
};

// Reads pipes too. Drops a UTF-8 byte order mark, and refuses UTF-16 and a file of more than `limitBytes`.
std::string readTextFile(const std::filesystem::path& path, size_t limitBytes);

// Throws std::runtime_error if bytes cannot be written.
class OutputFile {
public:
    // `name` is the file that this one is to become, which gives it its permissions and is named in messages.
    OutputFile(const std::filesystem::path& path, std::filesystem::path name);

    void write(std::string_view bytes);
    void sync();

private:
    void require(bool succeeded) const;

    std::filesystem::path m_name;
    File m_file;
};

// Writes beside the target and renames, so that a failure leaves an earlier file whole.
void writeFile(const std::filesystem::path& path, std::string_view contents);
// Gives the file, still open, for what may follow.
OutputFile writeFile(const std::filesystem::path& path, const std::function<void(OutputFile&)>& fill);

// Lets a command refuse an output path before its long work. Changes nothing.
void requireWritable(const std::filesystem::path& path);

// The same for all of a command's outputs, none of which may be another output, an input or a file of any model.
// Passes over empty paths.
void requireOutputs(const std::vector<std::filesystem::path>& outputs,
                    const std::vector<std::filesystem::path>& inputs);

}  // namespace kvscope
