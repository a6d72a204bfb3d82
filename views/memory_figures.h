#pragma once

#include "views/scene.h"

namespace kvscope {

// Each lane's pool as last reported, by its parts.
Figure poolFigure(const Scene& scene);
// Pages in use against tokens stored.
Figure growthFigure(const Scene& scene);
Figure capacityFigure(const Scene& scene, double budgetBytes);

enum class PagesOf : uint8_t { Comparison, Generation };
Figure pageMapFigure(const Scene& scene, PagesOf source);

constexpr auto poolsCome = "The pools are made once the model is loaded.";

}  // namespace kvscope
