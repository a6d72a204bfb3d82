#include "engine/jobs/sections.h"

#include <utility>

namespace kvscope {
namespace {

void addToTrace(Trace& trace, const Sections::Taken& taken) {
    trace.droppedRecords += taken.timeline.droppedRecords;
    for (const TimedKernel& kernel : taken.timeline.kernels) {
        const WorkLabel label =
            kernel.section == TimedKernel::noSection ? WorkLabel{} : taken.labels.at(kernel.section);
        // A CPU names no kernels.
        const std::string& name = kernel.name.empty() ? label.phase : kernel.name;
        trace.add({name, label, kernel.startNanoseconds, kernel.nanoseconds});
    }
}

}  // namespace

size_t Sections::begin(WorkLabel label) {
    end();
    m_labels.push_back(std::move(label));
    m_open = true;
    m_backend.beginSection();
    return m_labels.size() - 1;
}

void Sections::end() {
    if (std::exchange(m_open, false)) m_backend.endSection();
}

Sections::Taken Sections::take() {
    end();
    Taken taken{m_backend.takeTimeline(), std::exchange(m_labels, {})};
    for (Trace* trace : {m_trace, m_excerpt}) {
        if (trace != nullptr) addToTrace(*trace, taken);
    }
    return taken;
}

}  // namespace kvscope
