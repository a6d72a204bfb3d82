#pragma once

#include "views/scene.h"

// All are of the selected side, K or V.
namespace kvscope {

// A panel a lane, with a column for each layer and head.
Figure scaleMapsFigure(const Scene& scene);
// The selected head's column of each map, as curves.
Figure headScalesFigure(const Scene& scene);
// Each layer's median and spread.
Figure layerScalesFigure(const Scene& scene);

}  // namespace kvscope
