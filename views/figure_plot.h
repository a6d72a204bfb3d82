#pragma once

#include "views/figure_frame.h"

class QCustomPlot;

namespace kvscope {

// Replaces the plot's axes and marks with the figure's. Panel i becomes element i of the plot's one layout.
void plotFigure(QCustomPlot& plot, const Figure& figure, const FigureFrame& frame);

}  // namespace kvscope
