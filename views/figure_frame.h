#pragma once

#include <QPalette>
#include <QRect>

#include "views/figure.h"
#include "views/lettering.h"
#include "views/ticks.h"

class QPainter;

namespace kvscope {

struct PanelFrame {
    QRect heading;
    QRect plot;
    QRect rowNotes;
    Ticks xTicks;
    std::vector<QRect> spotNames;  // empty where a name finds no room
    bool labelsX = true;
    bool labelsY = true;
};

// Where each part of a figure lies, in pixels. Every panel gets the same size, so that they compare by eye.
struct FigureFrame {
    QRect title;
    QRect body;
    QRect yLabel;
    QRect rowNames;
    std::vector<QRect> xLabels;  // one for a figure that wraps, else one a panel
    std::vector<PanelFrame> panels;
    PlotAxis y;
    Ticks yTicks;
    QRect colourBar;  // with its ticks
    QRect colourLabel;
    Ticks colourTicks;
    std::vector<QRect> legend;
    double pixelRatio = 1;  // of the device that it is drawn on
};

constexpr int colourBarWidth = 12;
constexpr int limitWidth = 2;
constexpr int tickLength = 3;
constexpr int tickPadding = 3;
constexpr int tickGap = tickLength + tickPadding + 2;

// Of the sample that stands before a key's name, with its gap.
int keySampleWidth(const Lettering& letters);

// Beside each of the panel's spots, clear of all other names and spots.
std::vector<QRect> placeSpotNames(const Panel& panel, const PlotAxis& y, const QRect& plot, const Lettering& letters);
QPointF pixelOf(QPointF point, const PlotAxis& x, const PlotAxis& y, const QRect& plot);

// Flows the keys into lines, and leaves out those that lie below the room.
std::vector<QRect> flowKeys(const std::vector<Key>& keys, QSize room, int widestKey, const Lettering& letters);
void paintKey(QPainter& painter, const QRect& place, const Key& key, const QFont& font, const QPalette& palette);

// With less, labels would have to be left out.
QSize leastSizeOf(const Figure& figure, const Lettering& letters);

FigureFrame frameOf(const Figure& figure, QSize size, const QFont& font);

// All text but the colour bar's ticks. What does not fit is elided.
void paintCaptions(QPainter& painter, const Figure& figure, const FigureFrame& frame, const QFont& font,
                   const QPalette& palette);

}  // namespace kvscope
