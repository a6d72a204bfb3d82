#pragma once

#include <filesystem>
#include <iosfwd>
#include <optional>

#include "engine/records/run_results.h"
#include "engine/support/files.h"

namespace kvscope {

// A .kvs file that grows as a run goes, so that a killed run opens up to its last whole frame. Where the path holds an
// earlier file, the run grows beside it as NAME.partial-PID.kvs, and takes its place only at the end.
class GrowingRunFile {
public:
    // Touches nothing until RunStart arrives.
    explicit GrowingRunFile(std::filesystem::path path);

    // In place of a RunStart: the file becomes this run at once, and grows from there. Throws if it cannot.
    void beginWith(const RunResults& earlier);
    // Passes over Progress. Never throws for a failed write: the run goes on, and finish() tries again.
    void append(const Record& record);
    // Whether all records so far are on disk.
    bool whole() const { return m_file.has_value(); }

    // Puts the records' sums, which are far smaller, in the file's place. Returns false, and keeps an earlier file, if
    // nothing was scored. Throws if the run cannot be written, and says where the part that was written lies.
    bool finish(const RunResults& results);

private:
    const std::filesystem::path& grown() const { return m_beside.empty() ? m_path : m_beside; }
    void saveInTheRoomOfTheRecords(const RunResults& results, const std::string& cause);

    std::filesystem::path m_path;
    std::filesystem::path m_beside;  // empty if the run grows at its own path
    std::optional<OutputFile> m_file;
    std::string m_fault;
    bool m_holdsScores = false;
};

// Left out are the tokens, their texts, the candidates, the tensors, the replies, all paths and the end's message.
enum class TextInRun : uint8_t { Kept, LeftOut };

void saveRun(const std::filesystem::path& path, const RunResults& results, TextInRun text);

// A cut or damaged file opens up to its last good frame, as a partial run with a note that says so. Throws
// InputError if it holds no run at all.
RunResults openRun(const std::filesystem::path& path);
// `name` is for messages.
RunResults openRun(std::istream& file, const std::string& name);
// Removes that note.
void forgetCut(RunStart& start);

}  // namespace kvscope
