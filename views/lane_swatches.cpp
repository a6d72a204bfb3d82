#include "views/lane_swatches.h"

#include <algorithm>
#include <ranges>

#include "views/style.h"

namespace kvscope {

void LaneSwatches::assign(std::span<const LaneInfo> lanes) {
    const auto count = static_cast<int>(lanes.size());
    // Later swatches repeat the colours, so only a run that needs them gets them.
    const int last = std::max(formatColourCount, count - 1);
    m_ofLane.assign(count, referenceSwatch);
    const auto isTaken = [&](int swatch) { return std::ranges::contains(m_ofLane, swatch); };
    for (int lane = 1; lane < count; ++lane) {
        const auto known = m_ofName.find(lanes[lane].name);
        if (known != m_ofName.end() && known->second <= last && !isTaken(known->second)) m_ofLane[lane] = known->second;
    }
    const auto demand = [&](int swatch) {
        return std::pair(isTaken(swatch), std::ranges::count(m_ofName | std::views::values, swatch));
    };
    for (int lane = 1; lane < count; ++lane) {
        if (m_ofLane[lane] != referenceSwatch) continue;
        m_ofLane[lane] = std::ranges::min(std::views::iota(1, last + 1), {}, demand);
        m_ofName.try_emplace(lanes[lane].name, m_ofLane[lane]);
    }
}

}  // namespace kvscope
