#pragma once

#include "engine/records/trace.h"
#include "kernels/backend.h"

namespace kvscope {

// A back end's timed sections, each with a label, which its kernels take into the trace if there is one.
class Sections {
public:
    struct Taken {
        Timeline timeline;
        std::vector<WorkLabel> labels;  // by section
    };

    Sections(Backend& backend, Trace* trace) : m_backend(backend), m_trace(trace) {}

    bool traces() const { return m_trace != nullptr || m_excerpt != nullptr; }
    // A second trace, of what is taken from now on; null ends it.
    void traceExcerpt(Trace* excerpt) { m_excerpt = excerpt; }
    // Ends the open section, if any, and gives the number of the new one.
    size_t begin(WorkLabel label);
    void end();
    // Waits for the device, and starts the numbers anew.
    Taken take();

private:
    Backend& m_backend;
    Trace* m_trace;
    Trace* m_excerpt = nullptr;
    std::vector<WorkLabel> m_labels;
    bool m_open = false;
};

}  // namespace kvscope
