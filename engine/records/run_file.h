#pragma once

#include <filesystem>
#include <fstream>

#include "engine/records/run_results.h"

namespace kvscope {

// A .kvs file that grows as a run goes, so that a killed run opens up to its last whole frame.
class GrowingRunFile {
public:
    // Touches nothing until RunStart arrives: a refused run leaves an earlier file whole.
    explicit GrowingRunFile(std::filesystem::path path);

    // Passes over Progress.
    void append(const Record& record);

private:
    std::filesystem::path m_path;
    std::ofstream m_file;
};

enum class TextInRun : uint8_t { Kept, LeftOut };

void saveRun(const std::filesystem::path& path, const RunResults& results, TextInRun text);

// A cut or damaged file opens up to its last good frame, as a partial run with a note that says so. Throws
// InputError if it holds no run at all.
RunResults openRun(const std::filesystem::path& path);

}  // namespace kvscope
