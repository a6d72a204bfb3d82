#include <ranges>

#include "views/folding.h"
#include "views/kernel_figures.h"
#include "views/style.h"

namespace kvscope {
namespace {

struct Phase {
    std::string_view key;
    QRgb colour;
};

// Where several share a pixel, the later one shows: the cache's kernels are the subject.
constexpr std::array phases{Phase{"statistics", 0xb8bcc2}, Phase{"model", 0x6f757d}, Phase{"prefill", 0x21918c},
                            Phase{"store", 0x9a6fd0}, Phase{"decode", 0xe0c400}};
constexpr int gapColumns = 4;
constexpr double nanosecondsPerMillisecond = 1e6;

int phaseOf(const TraceEvent& event) {
    const auto found = std::ranges::find(phases, event.label.phase, &Phase::key);
    return found == phases.end() ? 0 : static_cast<int>(found - phases.begin());
}

// What serves no one lane lies beneath them.
int rowOf(const TraceEvent& event, int lanes) {
    return event.label.lane >= 0 && event.label.lane < lanes ? event.label.lane : lanes;
}

Range millisecondsOf(const TraceEvent& event) {
    return {event.startNanoseconds / nanosecondsPerMillisecond,
            (event.startNanoseconds + event.nanoseconds) / nanosecondsPerMillisecond};
}

// With a little of what comes before and after.
Range extentOf(const KernelTimeline& timeline, TimelinePart part, int layer) {
    Range extent;
    for (const TraceEvent& event : timeline.events) {
        const bool decodes = event.label.phase == "decode";
        const bool ofLayer = event.label.layer == layer && event.label.lane >= 0 && !decodes;
        if (part == TimelinePart::Layer ? !ofLayer : part == TimelinePart::Decoding && !decodes) continue;
        extent.include(millisecondsOf(event).low);
        extent.include(millisecondsOf(event).high);
    }
    if (extent.empty()) return extent;
    return {std::max(extent.low - 0.05 * extent.length(), 0.0), extent.high + 0.05 * extent.length()};
}

// Null if none lies within `reach` of the point.
const TraceEvent* eventAt(const RunSnapshot& run, QPointF point, double reach) {
    const int row = itemAt(point.y(), run.laneCount() + 1);
    const TraceEvent* nearest = nullptr;
    for (const TraceEvent& event : run.results.timeline->events) {
        const auto [start, end] = millisecondsOf(event);
        const double distance = std::max(start - point.x(), point.x() - end);
        if (rowOf(event, run.laneCount()) != row || distance >= reach) continue;
        reach = distance;
        nearest = &event;
    }
    return nearest;
}

QString describeEvent(const TraceEvent& event) {
    const QString layer = event.label.layer >= 0 ? ", layer " + numberText(event.label.layer) : "";
    return toQString(event.kernel) + '\n' + toQString(event.label.phase) + layer + '\n' +
           valueText(metrics::microseconds, event.nanoseconds / 1000) + ", from " +
           numberText(millisecondsOf(event).low, 7) + " ms";
}

QString timelineData(const Scene& scene, Range shown) {
    QString text = copiedLine({"Kernel", "Format", "Phase", "Layer", "Start (ns)", "Time (ns)"});
    for (const TraceEvent& event : scene.run->results.timeline->events) {
        if (millisecondsOf(event).high < shown.low || millisecondsOf(event).low > shown.high) continue;
        const int row = rowOf(event, scene.run->laneCount());
        text +=
            copiedLine({toQString(event.kernel), row < scene.run->laneCount() ? scene.laneName(row) : "",
                        toQString(event.label.phase), event.label.layer >= 0 ? QString::number(event.label.layer) : "",
                        QString::number(event.startNanoseconds, 'f', 0), QString::number(event.nanoseconds, 'f', 0)});
    }
    return text;
}

}  // namespace

Figure timelineFigure(const Scene& scene, TimelinePart part) {
    const RunSnapshot& run = *scene.run;
    const QString title = run.results.kernelSource().timer == "cupti" ? "CUPTI timeline" : "Timeline";
    const std::optional<KernelTimeline>& timeline = run.results.timeline;
    if (!timeline) return scene.notMeasured(title, kernelsCome);
    const Range whole = extentOf(*timeline, part, scene.place.layer);
    if (!(whole.length() > 0)) return blankFigure(title, "The timeline holds no kernel of this part.");

    const QString step = "a step of " + numberText(timeline->tokens) + " tokens";
    const std::array subjects{QString("layer %1 in %2").arg(scene.place.layer).arg(step), QString("decoding calls"),
                              QString(step + ", then decoding")};
    Figure figure = scene.figureOfLanes(title + ": " + subjects.at(std::to_underlying(part)));
    figure.about = "Each kernel of a window's last step, then one decoding call for each format and layer.";
    if (timeline->omittedEvents > 0) {
        figure.about += ' ' + numberText(static_cast<double>(timeline->omittedEvents)) + " kernels are left out.";
    }
    figure.rows.push_back({"all formats", Qt::NoBrush});
    figure.wholeX = whole;
    for (const Phase& phase : phases) {
        figure.kinds.emplace_back(phase.colour);
        figure.legend.push_back({toQString(phase.key), QColor(phase.colour)});
    }
    Panel& panel = figure.panels.emplace_back();
    const Range shown = scene.zoom.value_or(whole);
    panel.x = {"Time (ms)", shown};
    const int columns = std::max(scene.pixelsAcross, 1);
    for (int row = 0; row <= run.laneCount(); ++row)
        panel.heatMaps.emplace_back(shown, Range{row - 0.35, row + 0.35}, columns, 1);
    const auto columnOf = [&](double time) {
        return qFloor(std::clamp((time - shown.low) / shown.length() * columns, 0.0, columns - 1.0));
    };
    for (const TraceEvent& event : timeline->events) {
        const auto [start, end] = millisecondsOf(event);
        if (!(end >= shown.low && start <= shown.high)) continue;
        HeatMap& heat = panel.heatMaps[rowOf(event, run.laneCount())];
        const int phase = phaseOf(event);
        const int first = columnOf(start);
        // A long kernel ends early, so that it stands apart from the next.
        const int last = columnOf(end) - (columnOf(end) - first > 4 * gapColumns && end < shown.high ? gapColumns : 0);
        for (int column = first; column <= last; ++column) {
            keepExtreme(heat.at(column, 0), phase, Extreme::Highest);
        }
    }
    const double reach = 0.01 * shown.length();
    panel.describe = [run = scene.run, reach](QPointF point) {
        const TraceEvent* event = eventAt(*run, point, reach);
        return event != nullptr ? describeEvent(*event) : QString();
    };
    panel.pick = [scene, reach](QPointF point) {
        const TraceEvent* event = eventAt(*scene.run, point, reach);
        if (event == nullptr) return;
        const WorkLabel& label = event->label;
        scene.selection->select(scene.placeAt(label.lane >= 0 ? label.lane : scene.place.lane,
                                              label.layer >= 0 ? label.layer : scene.place.layer, scene.place.head));
    };
    figure.data = [scene, shown] { return timelineData(scene, shown); };
    return figure;
}

}  // namespace kvscope
