#pragma once

#include "engine/records/metrics.h"
#include "views/figure.h"
#include "views/selection.h"

namespace kvscope {

// What a figure is made from. It is cheap to copy, so a panel's hover and click functions keep their own.
struct Scene {
    Run run{};
    Place place{};
    Selection* selection = nullptr;
    Baseline baseline{};
    std::optional<Range> zoom{};  // of the x axis
    int pixelsAcross = 1 << 16;   // a figure needs no more columns than this

    // The selected place, moved to another head.
    Place placeAt(int lane, int layer, int head) const;
    // None while the baseline is the reference, and for the baseline itself.
    std::optional<LaneOfRun> counterpart(int lane) const;
    // Whether the baseline's kernel times are of the same work on the same device.
    bool timesCompare() const;
    // " · +12%" from the counterpart's figure, or nothing.
    QString change(int lane, const std::function<double(const LaneOfRun&)>& figure) const;

    QString laneName(int lane) const;
    QColor laneColour(int lane) const;
    // A format of another run has its namesake's, or else the reference's.
    QColor laneColour(const LaneOfRun& source) const;
    Key laneKey(int lane) const;
    Key laneLineKey(int lane) const;
    // Adds the lane to the figure's legend of lanes, and an empty curve in its colour to the last panel.
    Curve& addCurve(Figure& figure, int lane) const;

    // What the lane is and what went wrong in it, a line each.
    QString describeLane(int lane) const;

    // A figure with one row for each lane from `firstLane` on.
    Figure figureOfLanes(const QString& title, int firstLane = 0) const;
    // A panel for a figure of all lanes: a click selects the row's lane, and a hover gives its text.
    Panel panelOfLanes(std::function<QString(int lane)> describe) const;
    // One bar a lane, from zero, with its value beside it. `unit` turns values into the axis's unit.
    Panel barsOfLanes(const Metric& metric, const std::vector<double>& values, const QString& label,
                      double unit = 1) const;

    // The figure's message where an errand has not brought its data: how to start it, or how it is going.
    QString errandText(Errand errand, const QString& offer) const;

    // Says so across the row of each lane that quantized nothing.
    void markIdleRows(Panel& panel, int firstLane = 0) const;

    // Both make x an axis that shows the selection, and moves it on a click.
    void alongLayers(Panel& panel) const;
    void alongPositions(Panel& panel, int first) const;
    PlotAxis layerAxis() const;
    // Why a map of layers and heads is blank there. Empty if the model has that head.
    QString absenceAt(int layer, int head) const;

    // For a figure with nothing to show: `comes` says when its data does, to a run that is still going.
    Figure notMeasured(const QString& title, const QString& comes) const;
};

Scene sceneOf(Selection& selection);

// A panel's tooltip: `place` names the x under the mouse, and `value` the y of each named curve nearest to it.
void describeCurves(Panel& panel, std::function<QString(double)> place, std::function<QString(double)> value);

// "Measured on AMD EPYC."
QString qualitySource(const RunSnapshot& run);
// "Timed on NVIDIA H100 by CUPTI activity records."
QString timingSource(const RunSnapshot& run, const KernelSource& source);
// Both in one sentence.
QString bothSources(const RunSnapshot& run);

// The item nearest to a coordinate, of `count` that lie at 0, 1, 2 and so on.
int itemAt(double coordinate, int count);

// "KL (nats)"
QString labelWithUnit(const Metric& metric);
QString valueText(const Metric& metric, double value);
// With its sign, also if that is plus.
QString signedText(const Metric& metric, double difference);
QString headText(int layer, int head);

}  // namespace kvscope
