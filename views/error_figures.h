#pragma once

#include "views/scene.h"

namespace kvscope {

// A row for each format: layers across, heads down.
Figure headMapFigure(const Scene& scene, const HeadMetric& metric);
Figure klFigure(const Scene& scene);

}  // namespace kvscope
