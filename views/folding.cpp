#include "views/folding.h"

namespace kvscope {

HeatMap foldedTo(const HeatMap& heat, int mostColumns, int mostRows) {
    HeatMap folded(heat.x, heat.y, std::clamp(mostColumns, 1, heat.columns), std::clamp(mostRows, 1, heat.rows));
    for (int row = 0; row < heat.rows; ++row) {
        for (int column = 0; column < heat.columns; ++column) {
            const double cell = heat.at(column, row);
            double& kept = folded.at(static_cast<int>(int64_t{column} * folded.columns / heat.columns),
                                     row * folded.rows / heat.rows);
            const bool keepsHighest = !heat.lowIsExtreme || std::isinf(cell) || std::isinf(kept);
            kept = keepsHighest ? std::fmax(kept, cell) : std::fmin(kept, cell);
        }
    }
    return folded;
}

}  // namespace kvscope
