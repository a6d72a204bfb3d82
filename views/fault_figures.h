#pragma once

#include "views/scene.h"

namespace kvscope {

// The share of each lane's stored values that saturated, were flushed to zero or are not finite.
Figure faultsFigure(const Scene& scene);

}  // namespace kvscope
