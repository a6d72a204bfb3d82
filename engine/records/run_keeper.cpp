#include "engine/records/run_keeper.h"

#include <utility>

namespace kvscope {

RunKeeper::RunKeeper(VerdictCriteria criteria, const std::filesystem::path& path, std::optional<Resumption> resumption)
    : m_criteria(std::move(criteria)), m_resumption(std::move(resumption)) {
    if (!path.empty()) m_file.emplace(path);
}

void RunKeeper::keep(const Record& record) {
    const auto* start = std::get_if<RunStart>(&record);
    if (start != nullptr && m_resumption && !m_results.start) {
        m_results = m_resumption->begin(*start);
        if (m_file) m_file->beginWith(m_results);
    } else if (!m_resumption || m_resumption->isNew(record)) {
        m_results.add(record);
        if (m_file) m_file->append(record);
    }
    if (start != nullptr) keep(m_criteria);
}

void RunKeeper::setCriteria(const VerdictCriteria& criteria) {
    m_criteria = criteria;
    if (m_results.start && !m_results.end) keep(criteria);
}

bool RunKeeper::finishFile() {
    std::optional<GrowingRunFile> file = std::exchange(m_file, std::nullopt);
    return file && file->finish(m_results);
}

}  // namespace kvscope
