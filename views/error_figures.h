#pragma once

#include "views/scene.h"

namespace kvscope {

// A row for each format: layers across, heads down.
Figure headMapFigure(const Scene& scene, const HeadMetric& metric);
// The selected format minus the baseline or, while that is the reference, minus the best other format.
Figure differenceFigure(const Scene& scene, const HeadMetric& metric);
// Each layer's heads pooled.
Figure layerErrorFigure(const Scene& scene, const HeadMetric& metric);

}  // namespace kvscope
