#pragma once

#include <map>
#include <span>

#include "engine/records/records.h"

namespace kvscope {

// Gives each lane one of the swatches in style.h. A format gets the one that it had in earlier runs, unless another
// format of the run has that one too.
class LaneSwatches {
public:
    void assign(std::span<const LaneInfo> lanes);
    int of(int lane) const { return lane < std::ssize(m_ofLane) ? m_ofLane[lane] : lane; }

private:
    std::map<std::string, int> m_ofName;
    std::vector<int> m_ofLane;
};

}  // namespace kvscope
