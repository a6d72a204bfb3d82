#pragma once

#include "engine/records/run_results.h"

namespace kvscope {

// The run with the folders of its model and plans left out, and with no home folder or access token in its
// notes and messages. The run may come from another machine. It must have started.
RunResults withoutPrivateNames(RunResults results);

}  // namespace kvscope
