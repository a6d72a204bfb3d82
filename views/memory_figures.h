#pragma once

#include "views/scene.h"

namespace kvscope {

// Each lane's pool as last reported, by its parts.
Figure poolFigure(const Scene& scene);
Figure bytesPerTokenFigure(const Scene& scene);
// Pages in use against tokens stored.
Figure growthFigure(const Scene& scene);

}  // namespace kvscope
