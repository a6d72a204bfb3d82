#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace kvscope {

// The text for errno.
std::string lastSystemError();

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

// Reads pipes too. Drops a UTF-8 byte order mark, and refuses a file of more than `limitBytes`.
std::string readTextFile(const std::filesystem::path& path, size_t limitBytes);

// Writes beside the target and renames, so that a failure leaves an earlier file whole.
void writeFile(const std::filesystem::path& path, std::string_view contents);

// Lets a command refuse an output path before its long work. Changes nothing.
void requireWritable(const std::filesystem::path& path);

// The same for all of a command's outputs, none of which may be another output or an input. Passes over empty paths.
void requireOutputs(std::initializer_list<std::filesystem::path> outputs,
                    std::initializer_list<std::filesystem::path> inputs);

}  // namespace kvscope
