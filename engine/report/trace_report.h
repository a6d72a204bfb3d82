#pragma once

#include "engine/records/trace.h"

namespace kvscope {

// In Chrome's trace event format, which Perfetto opens.
std::string chromeTrace(const Trace& trace);

}  // namespace kvscope
