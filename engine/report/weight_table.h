#pragma once

#include "engine/report/run_tables.h"

namespace kvscope {

// What the weights cost, what the cache costs and what both cost together. It has only its heads if every lane has the
// reference's weights. `lanes` is in lane order.
RunTable weightTable(const RunStart& start, std::span<const LaneSummary> lanes);

}  // namespace kvscope
