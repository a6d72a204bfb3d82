#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <format>
#include <optional>
#include <set>

#include "engine/support/files.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuseWriting(const fs::path& path) {
    throw InputError("Cannot write {}: {}. Choose another path.", path.string(), lastSystemError());
}

// The open descriptor that the path stands for. Opening such a path anew would empty a log that the shell appends to.
std::optional<int> descriptorOf(const fs::path& path) {
    std::error_code unreadable;
    if (path == "-" || path == "/dev/stdout") return STDOUT_FILENO;
    if (path == "/dev/stderr") return STDERR_FILENO;
    if (path.parent_path() == "/dev/fd" || path.parent_path() == "/proc/self/fd") {
        const std::string number = path.filename();
        int descriptor = -1;
        std::from_chars(number.data(), number.data() + number.size(), descriptor);
        return descriptor;
    }
    if (fs::is_regular_file(path, unreadable) && fs::equivalent(path, "/dev/stdout", unreadable)) return STDOUT_FILENO;
    return std::nullopt;
}

// Follows a link whose target is yet to be made, too.
fs::path targetOf(const fs::path& path) {
    constexpr int mostLinks = 40;
    std::error_code unreadable;
    fs::path target = fs::absolute(path);
    for (int link = 0; link < mostLinks && fs::is_symlink(target, unreadable); ++link) {
        target = target.parent_path() / fs::read_symlink(target);
    }
    const fs::path resolved = fs::weakly_canonical(target, unreadable);
    return unreadable ? target : resolved;
}

fs::path draftFor(const fs::path& target) {
    return target.parent_path() / std::format(".kvscope-{}.tmp", gettid());
}

bool hasNameOfModelFile(const fs::path& path) {
    const std::string name = path.filename();
    const auto endsName = [&](std::string_view end) { return name.ends_with(end); };
    return std::ranges::any_of(std::array{".safetensors", ".index.json", "_config.json"}, endsName) ||
           name == "config.json" || name == "tokenizer.json";
}

bool belongsToAModel(const fs::path& path) {
    std::error_code unreadable;
    const auto liesInModel = [&](const fs::path& file) {
        return hasNameOfModelFile(file) && fs::exists(file.parent_path() / "config.json", unreadable);
    };
    return fs::exists(path, unreadable) &&
           (liesInModel(path) || liesInModel(targetOf(path)) || !hubBlobOf(path).empty());
}

// A model's folder stands for its files, which may be links to elsewhere.
std::set<fs::path> filesOf(const std::vector<fs::path>& inputs) {
    std::set<fs::path> files;
    for (const fs::path& input : inputs) {
        std::error_code notAFolder;
        if (fs::is_regular_file(input, notAFolder)) files.insert(targetOf(input));
        for (const fs::path& file : fs::directory_iterator(input, notAFolder)) {
            if (hasNameOfModelFile(file)) files.insert(targetOf(file));
        }
    }
    return files;
}

}  // namespace

bool isStream(const fs::path& path) {
    std::error_code unreadable;
    return descriptorOf(path) || fs::is_other(path, unreadable);
}

bool isStandardOutput(const fs::path& path) {
    return descriptorOf(path) == STDOUT_FILENO;
}

OutputFile::OutputFile(const fs::path& path, fs::path name) : m_name(std::move(name)) {
    const std::optional<int> descriptor = descriptorOf(path);
    m_file.reset(descriptor ? fdopen(fcntl(*descriptor, F_DUPFD_CLOEXEC, 0), "wb") : std::fopen(path.c_str(), "wbe"));
    if (!m_file) refuseWriting(m_name);
    std::error_code absent;
    const fs::file_status earlier = fs::status(m_name, absent);
    if (!descriptor && fs::is_regular_file(earlier)) fs::permissions(path, earlier.permissions(), absent);
}

void OutputFile::write(std::string_view bytes) {
    require(std::fwrite(bytes.data(), 1, bytes.size(), m_file.get()) == bytes.size() && std::fflush(m_file.get()) == 0);
}

void OutputFile::sync() {
    require(fsync(fileno(m_file.get())) == 0);
}

void OutputFile::require(bool succeeded) const {
    if (!succeeded) throw std::runtime_error(std::format("Cannot write {}: {}.", m_name.string(), lastSystemError()));
}

void writeFile(const fs::path& path, std::string_view contents) {
    writeFile(path, [&](OutputFile& file) { file.write(contents); });
}

OutputFile writeFile(const fs::path& path, const std::function<void(OutputFile&)>& fill) {
    requireWritable(path);
    if (isStream(path)) {
        OutputFile stream(path, path);
        fill(stream);
        return stream;
    }
    const fs::path target = targetOf(path);
    const fs::path draft = draftFor(target);
    OutputFile file(draft, path);
    try {
        fill(file);
        file.sync();
        fs::rename(draft, target);
    } catch (const std::exception&) {
        unlink(draft.c_str());
        throw;
    }
    return file;
}

void requireWritable(const fs::path& path) {
    std::error_code unreadable;
    if (descriptorOf(path)) {
        const OutputFile trial(path, path);
        return;
    }
    if (!path.has_filename() || fs::is_directory(path, unreadable)) {
        throw InputError("Cannot write to the folder '{}'. Name a file.", path.string());
    }
    if (access(path.c_str(), W_OK) != 0 && errno != ENOENT) refuseWriting(path);
    if (isStream(path)) return;
    // Permissions do not tell: root has them all, and still cannot make a file in /proc.
    const fs::path draft = draftFor(targetOf(path));
    const OutputFile trial(draft, path);
    unlink(draft.c_str());
}

void requireOutputs(const std::vector<fs::path>& outputs, const std::vector<fs::path>& inputs) {
    std::set<fs::path> taken = filesOf(inputs);
    for (const fs::path& output : outputs) {
        if (output.empty()) continue;
        if (belongsToAModel(output)) {
            throw InputError("{} is a file of a model, which writing it would ruin. Choose another path.",
                             output.string());
        }
        requireWritable(output);
        std::error_code unreadable;
        const bool mayBeShared = fs::is_character_file(output, unreadable) && !isStandardOutput(output);
        const bool isNew = taken.insert(targetOf(output == "-" ? "/dev/stdout" : output)).second;
        if (isNew || mayBeShared) continue;
        throw InputError("{} is named twice, and writing it would lose what it holds. Choose another path.",
                         output.string());
    }
}

}  // namespace kvscope
