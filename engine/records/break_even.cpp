#include "engine/records/break_even.h"

#include <format>

#include "engine/records/lane_wording.h"

namespace kvscope {

BreakEven breakEvenOf(const DecodeSweep& sweep, int lane, int baselineLane, int batch) {
    std::map<int, double> baselineByCtx;
    for (const SweepPoint& point : sweep.points) {
        if (point.lane == baselineLane && point.batch == batch) baselineByCtx[point.ctx] = point.microseconds;
    }
    std::map<int, double> lossByCtx;
    for (const SweepPoint& point : sweep.points) {
        if (point.lane == lane && point.batch == batch && baselineByCtx.contains(point.ctx))
            lossByCtx[point.ctx] = point.microseconds - baselineByCtx[point.ctx];
    }
    return breakEvenOfLosses({}, batch, lossByCtx);
}

std::string breakEvenText(const BreakEven& even) {
    if (even.firstAhead && even.lastBehind)
        return std::format("ahead from about {} tokens", countText(std::llround(even.interpolatedCtx)));
    if (even.firstAhead) return "ahead at every measured context";
    return even.lastBehind ? std::format("still behind at {} tokens", countText(*even.lastBehind)) : "not measured";
}

}  // namespace kvscope
