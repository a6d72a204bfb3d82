#include "views/memory_figures.h"

#include <algorithm>
#include <array>

#include "engine/records/lane_wording.h"
#include "engine/support/wording.h"
#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {
namespace {

constexpr auto poolsCome = "The pools are made once the model is loaded.";

struct ByteUnit {
    double bytes = 1;
    QString name = "bytes";
};

ByteUnit unitFor(double largest) {
    ByteUnit unit;
    for (const char* name : {"KiB", "MiB", "GiB"}) {
        if (largest >= 2048 * unit.bytes) unit = {1024 * unit.bytes, name};
    }
    return unit;
}

bool measured(const RunSnapshot& run) {
    return std::ranges::none_of(run.results.memory, &std::vector<MemoryUse>::empty);
}

double largestPool(const RunSnapshot& run) {
    int64_t largest = 0;
    for (const auto& uses : run.results.memory) largest = std::max(largest, allocatedBytes(uses.back()));
    return static_cast<double>(largest);
}

double usedBytes(const MemoryUse& use) {
    return static_cast<double>(allocatedBytes(use) - use.freeBytes);
}

QString bytesText(double bytes) {
    return toQString(formatBytes(bytes));
}

// The hue is the format's, so the parts differ in shade and pattern. In the order of memoryParts().
QBrush partFill(size_t part, const QColor& colour) {
    constexpr std::array patterns{Qt::SolidPattern, Qt::SolidPattern, Qt::DiagCrossPattern, Qt::BDiagPattern,
                                  Qt::Dense6Pattern};
    if (part >= patterns.size()) return QColor(Qt::transparent);
    return {part == 1 ? colour.darker(190) : colour, patterns[part]};
}

QString describePool(const RunSnapshot& run, int lane) {
    const MemoryUse& use = run.results.memory[lane].back();
    QString text = bytesText(static_cast<double>(allocatedBytes(use))) + " allocated, " +
                   numberText(static_cast<double>(use.tokens)) + " tokens stored";
    for (const MemoryPart& part : memoryParts()) {
        text += '\n' + toQString(part.label) + ": " + bytesText(static_cast<double>(use.*part.bytes));
    }
    return (text + '\n' + toQString(traitsText(run.start.lanes[lane], run.start))).trimmed();
}

}  // namespace

Figure poolFigure(const Scene& scene) {
    const RunSnapshot& run = *scene.run;
    if (!measured(run)) return scene.notMeasured("Pool use", poolsCome);

    const auto tokens = static_cast<double>(run.results.memory.front().back().tokens);
    Figure figure = scene.figureOfLanes("Pool at " + numberText(tokens) + " tokens, and the bytes in use");
    const ByteUnit unit = unitFor(largestPool(run));
    Panel panel = scene.panelOfLanes([run = scene.run](int lane) { return describePool(*run, lane); });
    panel.x = axisOver("Pool (" + unit.name + ")", {0, 1.01 * largestPool(run) / unit.bytes}, Spacing::Linear);
    const std::span<const MemoryPart> parts = memoryParts();
    for (int lane = 0; lane < run.laneCount(); ++lane) {
        const MemoryUse& use = run.results.memory[lane].back();
        double end = 0;
        for (size_t part = 0; part < parts.size(); ++part) {
            const double size = static_cast<double>(use.*parts[part].bytes) / unit.bytes;
            if (size > 0)
                panel.bars.push_back({lane, {end, end + size}, partFill(part, laneColour(lane)), laneColour(lane)});
            end += size;
        }
        panel.rowNotes << bytesText(usedBytes(use));
    }
    figure.panels.push_back(std::move(panel));
    for (size_t part = 0; part < parts.size(); ++part) {
        const auto has = [&](const std::vector<MemoryUse>& uses) { return uses.back().*parts[part].bytes > 0; };
        if (std::ranges::none_of(run.results.memory, has)) continue;
        figure.legend.push_back({toQString(parts[part].label), partFill(part, laneColour(0)), laneColour(0)});
    }
    return figure;
}

Figure bytesPerTokenFigure(const Scene& scene) {
    const RunSnapshot& run = *scene.run;
    const QString title = "Bytes held for each token, over all layers";
    if (!measured(run) || std::isnan(run.lanes.front().heldPerToken)) return scene.notMeasured(title, poolsCome);

    std::vector<double> bytes;
    for (const LaneSummary& lane : run.lanes) bytes.push_back(lane.heldPerToken);
    const ByteUnit unit = unitFor(std::ranges::max(bytes));
    Figure figure = scene.figureOfLanes(title);
    Panel& panel = figure.panels.emplace_back(
        scene.barsOfLanes(metrics::heldPerToken, bytes, "Per token (" + unit.name + ")", unit.bytes));
    for (const LaneSummary& lane : run.lanes) {
        if (lane.compression > 1) {
            panel.rowNotes[lane.lane] += " · " + valueText(metrics::compression, lane.compression) + " smaller";
        }
        if (!lane.memory || lane.memory->residualBytes == 0) continue;
        panel.limits.push_back({lane.lane, lane.memory->bytesPerToken / unit.bytes});
        panel.x.range.include(panel.limits.back().x);
    }
    if (!panel.limits.empty())
        figure.legend.push_back({.name = "a quantized token alone", .fill = {}, .isLimit = true});
    return figure;
}

Figure growthFigure(const Scene& scene) {
    const RunSnapshot& run = *scene.run;
    const QString title = "Pages in use as a window fills";
    if (!measured(run)) return scene.notMeasured(title, poolsCome);

    const ByteUnit unit = unitFor(largestPool(run));
    Figure figure = blankFigure(title, {});
    Range range{0, 1.03 * largestPool(run) / unit.bytes};
    Panel& panel = figure.panels.emplace_back();
    panel.x = axisOver("Stored (tokens)", {0, 1.02 * run.start.ctx}, Spacing::Whole);
    for (int lane = 0; lane < run.laneCount(); ++lane) {
        Curve& curve = panel.curves.emplace_back(lanePen(lane, lane == scene.place.lane));
        curve.dots = true;
        // Every window fills the pool alike, so the first stands for all.
        for (const MemoryUse& use : run.results.memory[lane]) {
            const auto tokens = static_cast<double>(use.tokens);
            if (!curve.x.isEmpty() && tokens <= curve.x.back()) break;
            curve.add(tokens, usedBytes(use) / unit.bytes);
            range.include(1.03 * curve.y.back());
        }
        figure.legend.push_back(scene.laneLineKey(lane));
    }
    figure.y = axisOver("In use (" + unit.name + ")", range, Spacing::Linear);
    panel.describe = [scene, curves = panel.curves, unit](QPointF point) {
        const qsizetype index = curves.front().nearest(point.x());
        QString text = numberText(curves.front().x[index]) + " tokens";
        for (int lane = 0; lane < scene.run->laneCount(); ++lane) {
            text += '\n' + scene.laneName(lane) + ": " + bytesText(curves[lane].y.value(index) * unit.bytes);
        }
        return text;
    };
    return figure;
}

}  // namespace kvscope
