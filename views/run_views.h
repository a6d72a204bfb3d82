#pragma once

#include "views/view.h"

namespace kvscope {

// In the order of their tabs. The caller owns them.
std::vector<View*> makeViews(Selection& selection);

View* makeSummaryView(Selection& selection);
View* makeTensorView(Selection& selection);
View* makeTokensView(Selection& selection);

}  // namespace kvscope
