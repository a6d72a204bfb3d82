#pragma once

#include "views/scene.h"

namespace kvscope {

Figure klFigure(const Scene& scene);
// The share of the scored positions whose KL exceeds each value.
Figure klTailFigure(const Scene& scene);
// Each format's mean KL against a cost, with the Pareto front.
Figure tradeOffFigure(const Scene& scene, LaneCost cost);

// The likeliest tokens at the selected position, of the baseline and the selected format.
Figure candidatesFigure(const Scene& scene);

// "0.0123 nats"
QString klText(double kl);
// A line across the figure's first panel, named in its legend.
void addLevel(Figure& figure, const QString& name, double level, const QPen& pen);
// Widens `kl` to take it in.
void addNoiseFloor(Figure& figure, const RunSnapshot& run, Range& kl);

constexpr auto noKl = "No format that quantized has a KL that is finite and above zero.";
constexpr auto scoresCome = "The second half of each window is scored.";

}  // namespace kvscope
