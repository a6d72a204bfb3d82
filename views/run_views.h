#pragma once

#include "views/view.h"

namespace kvscope {

// In the order of their tabs. The caller owns them.
std::vector<View*> makeViews(Selection& selection);

}  // namespace kvscope
