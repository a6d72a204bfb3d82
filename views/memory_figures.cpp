#include "views/memory_figures.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "engine/records/format_limits.h"
#include "engine/records/lane_wording.h"
#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {
namespace {

double largestPool(const RunSnapshot& run) {
    int64_t largest = 0;
    for (const auto& uses : run.results.memory | std::views::take(poolCount(run)))
        largest = std::max(largest, allocatedBytes(uses.back()));
    return static_cast<double>(largest);
}

double usedBytes(const MemoryUse& use) {
    return static_cast<double>(allocatedBytes(use) - use.freeBytes);
}

// The hue is the format's, so the parts differ in shade and pattern. In the order of memoryParts().
QBrush partFill(size_t part, const QColor& colour) {
    constexpr std::array patterns{Qt::SolidPattern, Qt::SolidPattern, Qt::DiagCrossPattern,
                                  Qt::BDiagPattern, Qt::VerPattern,   Qt::Dense6Pattern};
    if (part >= patterns.size()) return QColor(Qt::transparent);
    return {part == 1 ? colour.darker(190) : colour, patterns[part]};
}

QString describePool(const RunSnapshot& run, int lane) {
    if (lane >= poolCount(run)) return "A dump does not tell its size.";
    const MemoryUse& use = run.results.memory[lane].back();
    QString text = bytesText(static_cast<double>(allocatedBytes(use))) + " allocated, " +
                   numberText(static_cast<double>(use.tokens)) + " tokens stored";
    for (const MemoryPart& part : memoryParts()) {
        text += '\n' + toQString(part.label) + ": " + bytesText(static_cast<double>(use.*part.bytes));
    }
    if (use.expiredBytes > 0)
        text += "\nOf these, behind a sliding window: " + bytesText(static_cast<double>(use.expiredBytes));
    return (text + '\n' + toQString(traitsText(run.start.lanes[lane], run.start))).trimmed();
}

}  // namespace

int poolCount(const RunSnapshot& run) {
    const auto& memory = run.results.memory;
    const auto count = static_cast<int>(std::ranges::find_if(memory, &std::vector<MemoryUse>::empty) - memory.begin());
    return count >= run.laneCount() - (run.start.isDump() ? 1 : 0) ? count : 0;
}

Figure poolFigure(const Scene& scene) {
    const RunSnapshot& run = *scene.run;
    if (poolCount(run) == 0) return scene.notMeasured("Pool use", poolsCome);

    const auto tokens = static_cast<double>(run.results.memory.front().back().tokens);
    Figure figure = scene.figureOfLanes("Pool at " + numberText(tokens) + " tokens, and the bytes in use");
    figure.about =
        "What each format's pool allocated, by what fills it. A change from the baseline is that of the bytes held a "
        "token.";
    const ByteUnit unit = unitFor(largestPool(run));
    Panel panel = scene.panelOfLanes([run = scene.run](int lane) { return describePool(*run, lane); });
    panel.x = axisOver("Pool (" + unit.name + ")", {0, 1.01 * largestPool(run) / unit.bytes}, Spacing::Linear);
    const std::span<const MemoryPart> parts = memoryParts();
    for (int lane = 0; lane < poolCount(run); ++lane) {
        const MemoryUse& use = run.results.memory[lane].back();
        double end = 0;
        for (size_t part = 0; part < parts.size(); ++part) {
            const double size = static_cast<double>(use.*parts[part].bytes) / unit.bytes;
            const QColor colour = scene.laneColour(lane);
            if (size > 0) {
                panel.bars.push_back(
                    {lane, {end, end + size}, partFill(part, colour), colour, toQString(parts[part].label)});
            }
            end += size;
        }
        panel.rowNotes << bytesText(usedBytes(use)) +
                              scene.change(lane, [](const LaneOfRun& each) { return each.summary().heldPerToken; });
    }
    panel.rowNotes.resize(run.laneCount(), "not known");
    figure.panels.push_back(std::move(panel));
    for (size_t part = 0; part < parts.size(); ++part) {
        const auto has = [&](const std::vector<MemoryUse>& uses) {
            return !uses.empty() && uses.back().*parts[part].bytes > 0;
        };
        if (std::ranges::none_of(run.results.memory, has)) continue;
        figure.legend.push_back({toQString(parts[part].label), partFill(part, swatchColour(referenceSwatch)),
                                 swatchColour(referenceSwatch)});
    }
    return figure;
}

Figure growthFigure(const Scene& scene) {
    const RunSnapshot& run = *scene.run;
    const QString title = "Pages in use as a window fills";
    if (poolCount(run) == 0) return scene.notMeasured(title, poolsCome);

    const ByteUnit unit = unitFor(largestPool(run));
    Figure figure = blankFigure(title, {});
    figure.about = "The bytes of the pages in use. Formats of one size share a line.";
    Range range{0, 1.03 * largestPool(run) / unit.bytes};
    Panel& panel = figure.panels.emplace_back();
    panel.x = axisOver("Stored (tokens)", {0, 1.02 * run.start.ctx}, Spacing::Whole);
    for (int lane = 0; lane < poolCount(run); ++lane) {
        Curve& curve = scene.addCurve(figure, lane);
        curve.dots = true;
        // Every window fills the pool alike, so the first stands for all.
        for (const MemoryUse& use : run.results.memory[lane]) {
            const auto tokens = static_cast<double>(use.tokens);
            if (!curve.x.isEmpty() && tokens <= curve.x.back()) break;
            curve.add(tokens, usedBytes(use) / unit.bytes);
            range.include(1.03 * curve.y.back());
        }
    }
    figure.y = axisOver("In use (" + unit.name + ")", range, Spacing::Linear);
    describeCurves(
        panel, [](double tokens) { return numberText(tokens) + " tokens"; },
        [unit](double y) { return bytesText(y * unit.bytes); });
    return figure;
}

Figure capacityFigure(const Scene& scene, double budgetBytes) {
    const RunSnapshot& run = *scene.run;
    const QString title = "Tokens that fit in " + bytesText(budgetBytes) + " (computed)";
    if (poolCount(run) == 0) return scene.notMeasured(title, poolsCome);

    Figure figure = blankFigure(title, {});
    figure.about =
        "The tokens of as many whole sequences as the budget holds, computed from each format's pages. Layers with a "
        "sliding window count only that, and recurrent ones their state. A "
        "curve ends where not even one sequence fits.";
    Panel& panel = figure.panels.emplace_back();
    Range contexts;
    Range tokens;
    for (int lane = 0; lane < poolCount(run); ++lane) {
        Curve& curve = scene.addCurve(figure, lane);
        curve.dots = lane == scene.place.lane;
        for (const FitAtContext& fit : tokensThatFit(run.results, lane, budgetBytes)) {
            if (fit.sequences == 0) break;
            curve.add(fit.ctx, static_cast<double>(fit.tokens));
            contexts.include(fit.ctx);
            tokens.include(curve.y.back());
        }
    }
    if (contexts.empty()) return blankFigure(title, "Not even one short sequence fits. Raise the budget.");

    panel.x = doublingAxis("Context of each sequence (tokens)", contexts);
    figure.y = axisOver("Fit (tokens)", {0, 1.05 * tokens.high}, Spacing::Whole);
    panel.describe = [curves = panel.curves, contexts](QPointF point) {
        const double ctx = std::clamp(std::exp2(std::round(std::log2(point.x()))), contexts.low, contexts.high);
        QString text = "At " + numberText(ctx) + " tokens of context";
        for (const Curve& curve : curves) {
            const double fit = curve.y.value(curve.x.indexOf(ctx));
            text += '\n' + curve.name + ": " + numberText(fit / ctx) + " sequences, " + numberText(fit) + " tokens";
        }
        return text;
    };
    return figure;
}

}  // namespace kvscope
