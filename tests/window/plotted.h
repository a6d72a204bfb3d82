#pragma once

#include <QList>
#include <QPointF>
#include <QString>

class QWidget;

// What a figure's widget has handed to QCustomPlot, read back from the plot itself.
namespace kvscope::testing {

// [row][bar]: lengths from the left.
QList<QList<double>> plottedBars(const QWidget& figure);
// Lines only, without the edges of their bands.
QList<QList<QPointF>> plottedCurves(const QWidget& figure);
// [map][column][row]
QList<QList<QList<double>>> plottedMaps(const QWidget& figure);
// Points that stand alone.
QList<QPointF> plottedSpots(const QWidget& figure);
// Each shaded band, as the x from which and to which it reaches.
QList<std::pair<double, double>> plottedBands(const QWidget& figure);
// The x of each upright line.
QList<double> plottedMarks(const QWidget& figure);

// Both take a point in the units of a panel's axes. Hovering gives the tooltip as HTML.
void clickAt(const QWidget& figure, int panel, QPointF point);
QString hoverAt(const QWidget& figure, int panel, QPointF point);
// The first link with that text, in a QTextBrowser.
void clickLink(QWidget& browser, const QString& text);

}  // namespace kvscope::testing
