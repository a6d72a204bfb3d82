#pragma once

#include <QMap>

#include "views/figure.h"

namespace kvscope {

using Ticks = QMap<double, QString>;

// Round values in the axis's range, about `room` at most.
Ticks ticksOf(const PlotAxis& axis, double room);

// Where a value lies on the axis, from 0 to 1.
double shareAlong(const PlotAxis& axis, double value);

// The reverse of shareAlong.
double valueAlong(const PlotAxis& axis, double share);

// For contexts, which come in powers of two.
PlotAxis doublingAxis(const QString& label, Range range);
// From -largest to largest.
PlotAxis signedAxis(const QString& label, double largest);

// An axis over the range that is never of zero length. A logarithmic one ends on 1, 2 or 5 times a power of ten.
PlotAxis axisOver(const QString& label, Range range, Spacing spacing);

}  // namespace kvscope
