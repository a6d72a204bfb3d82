#pragma once

#include "views/figure.h"

namespace kvscope {

// Lets `kept` stand for `cell` too. NaN is no value, and infinity is always the extreme.
inline void keepExtreme(double& kept, double cell, Extreme extreme) {
    const bool beyond = extreme == Extreme::Highest  ? cell > kept
                        : extreme == Extreme::Lowest ? std::isinf(cell) || (cell < kept && !std::isinf(kept))
                                                     : std::abs(cell) > std::abs(kept);
    if (beyond || std::isnan(kept)) kept = cell;
}

// The one of `fewer` even parts that an index of `count` falls in.
inline int foldedIndex(int64_t index, int64_t count, int fewer) {
    return static_cast<int>(index * fewer / count);
}

// The map with no more cells than there are pixels to draw it on. A cell that stands for several keeps their extreme,
// because outliers are what a user looks for.
HeatMap foldedTo(const HeatMap& heat, int mostColumns, int mostRows);

}  // namespace kvscope
