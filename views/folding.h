#pragma once

#include "views/figure.h"

namespace kvscope {

// The map with no more cells than there are pixels to draw it on. A cell that stands for several keeps their extreme,
// because outliers are what a user looks for.
HeatMap foldedTo(const HeatMap& heat, int mostColumns, int mostRows);

}  // namespace kvscope
