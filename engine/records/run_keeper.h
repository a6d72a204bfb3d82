#pragma once

#include "engine/records/resumption.h"
#include "engine/records/run_file.h"

namespace kvscope {

// Adds up a worker's records as they come, and keeps them in a file meanwhile.
class RunKeeper {
public:
    // An empty path asks for no file. With a resumption, the records go on from that run.
    RunKeeper(VerdictCriteria criteria, const std::filesystem::path& path, std::optional<Resumption> resumption = {});

    // Throws InputError for a record that does not fit the run.
    void keep(const Record& record);
    void setCriteria(const VerdictCriteria& criteria);

    RunResults& results() { return m_results; }
    // Whether all records so far are on disk.
    bool inFile() const { return m_file && m_file->whole(); }
    // As GrowingRunFile::finish. False, too, if there is no file or it is finished already.
    bool finishFile();

private:
    VerdictCriteria m_criteria;
    std::optional<GrowingRunFile> m_file;
    std::optional<Resumption> m_resumption;
    RunResults m_results;
};

}  // namespace kvscope
