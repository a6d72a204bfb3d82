#include "views/scale_figures.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "views/folding.h"
#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {
namespace {

constexpr double faintestPercent = 0.01;
constexpr auto valuesName = "values";

Range edgesOf(BinSpan span) {
    return {magnitudeOfBin(span.first), magnitudeOfBin(span.last + 1)};
}

Magnitudes ofHead(const Scene& scene, int lane, int layer, int head) {
    Magnitudes magnitudes;
    magnitudes.add(scene.run->scalesOrValues(lane, layer, head, scene.place.side));
    return magnitudes;
}

bool scaled(const Scene& scene, int lane) {
    return scene.run->hasScales(lane, scene.place.side);
}

// Plain casts are all given the same values, so the first stands for them.
std::vector<int> distinctLanes(const Scene& scene) {
    std::vector<int> lanes;
    bool hasValues = false;
    for (int lane = 0; lane < scene.run->laneCount(); ++lane) {
        if (scene.run->lanes[lane].quantizedNothing()) continue;
        if (scaled(scene, lane) || !std::exchange(hasValues, true)) lanes.push_back(lane);
    }
    return lanes;
}

bool standsForSelected(const Scene& scene, int lane) {
    return lane == scene.place.lane || (!scaled(scene, lane) && !scaled(scene, scene.place.lane));
}

Curve& addScaleCurve(const Scene& scene, Figure& figure, int lane,
                     const QString& valuesAs = "values, which a plain cast stores unscaled") {
    if (scaled(scene, lane)) return scene.addCurve(figure, lane);
    figure.legend.push_back({valuesAs, Qt::NoBrush, swatchPen(referenceSwatch, true)});
    return figure.panels.back().curves.emplace_back(valuesAs,
                                                    swatchPen(referenceSwatch, standsForSelected(scene, lane)));
}

QString binText(int bin) {
    return numberText(magnitudeOfBin(bin), 3) + " to " + numberText(magnitudeOfBin(bin + 1), 3);
}

QString scaleText(double scale) {
    return valueText(metrics::scale, scale);
}

Place placeOfColumn(const Scene& scene, int lane, double x) {
    const int heads = scene.run->mostHeads;
    const int column = itemAt((x + 0.5) * heads - 0.5, scene.run->layerCount() * heads);
    return scene.placeAt(standsForSelected(scene, lane) ? scene.place.lane : lane, column / heads, column % heads);
}

HeatMap scaleHeat(const Scene& scene, int lane, BinSpan span, int mostColumns) {
    const RunSnapshot& run = *scene.run;
    const int columns = run.layerCount() * run.mostHeads;
    HeatMap heat(scene.layerAxis().range, edgesOf(span), std::clamp(mostColumns, 1, columns),
                 span.last - span.first + 1);
    // A drawn column is gathered in one piece of memory, and its heads' largest shares stand for them.
    std::vector<std::array<float, magnitudeBins>> largest(heat.columns);
    for (int column = 0; column < columns; ++column) {
        const Histogram* histogram =
            run.scalesOrValues(lane, column / run.mostHeads, column % run.mostHeads, scene.place.side);
        if (histogram == nullptr) continue;
        const auto& counts = histogram->counts;
        const float percent = 100 / std::max(static_cast<float>(std::reduce(counts.begin(), counts.end())), 1.0F);
        const auto kept = std::span(largest[foldedIndex(column, columns, heat.columns)]).subspan(histogram->firstBin);
        for (size_t bin = 0; bin < counts.size(); ++bin) {
            const float share = static_cast<float>(static_cast<int64_t>(counts[bin])) * percent;
            kept[bin] = share > kept[bin] ? share : kept[bin];
        }
    }
    for (int row = 0; row < heat.rows; ++row) {
        double* const cells = &heat.at(0, row);
        for (int column = 0; column < heat.columns; ++column) {
            if (const float share = largest[column][span.first + row]; share > 0) cells[column] = share;
        }
    }
    return heat;
}

Panel scaleMap(const Scene& scene, int lane, const HeatMap& heat) {
    Panel panel;
    panel.heading = scaled(scene, lane) ? scene.laneKey(lane) : Key{valuesName, swatchColour(referenceSwatch)};
    panel.heading.selected = standsForSelected(scene, lane);
    panel.x = scene.layerAxis();
    panel.heatMaps.push_back(heat);
    panel.marker = scene.place.layer - 0.5 + (scene.place.head + 0.5) / scene.run->mostHeads;
    panel.pick = [scene, lane](QPointF point) { scene.selection->select(placeOfColumn(scene, lane, point.x())); };
    panel.describe = [scene, lane, name = panel.heading.name](QPointF point) {
        const Place place = placeOfColumn(scene, lane, point.x());
        if (QString absence = scene.absenceAt(place.layer, place.head); !absence.isEmpty()) return absence;
        const Magnitudes magnitudes = ofHead(scene, lane, place.layer, place.head);
        const QString where = name + ", " + headText(place.layer, place.head) + '\n';
        if (magnitudes.empty()) {
            const bool measured = scene.run->head(lane, place.layer, place.head) != nullptr;
            return QString(where + (measured ? "No scales here" : "Not measured"));
        }
        const int bin = binOfMagnitude(point.y());
        return QString(where + numberText(magnitudes.percentIn(bin), 3) + "% of its " + sideName(place.side) +
                       (scaled(scene, lane) ? " scales: " : " values: ") + binText(bin));
    };
    return panel;
}

Figure nothingInHead(const Scene& scene, const QString& title) {
    const Place& place = scene.place;
    const bool measured = scene.run->values(place.layer, place.head, place.side) != nullptr;
    return measured ? blankFigure(title, "Nothing here is finite and above zero.")
                    : scene.notMeasured(title, scalesCome);
}

}  // namespace

Figure scaleMapsFigure(const Scene& scene, ScaleMaps& kept) {
    const QString title = sideName(scene.place.side) + " scales of every layer and head";
    const std::vector<int> lanes = distinctLanes(scene);
    BinSpan span;
    for (const int lane : lanes) {
        if (!scene.run->setsSharedAxes(lane)) continue;
        for (const auto& layer : scene.run->spreads[lane]) span.include(layer[scene.place.side].span);
    }
    if (span.empty()) return scene.notMeasured(title, scalesCome);

    Figure figure = blankFigure(title, {});
    figure.about = toQString(metrics::scale.description) + " Each column is one KV head's histogram.";
    figure.wraps = true;
    figure.y = axisOver(magnitudeLabel, edgesOf(span), Spacing::Logarithmic);
    figure.colours = PlotAxis{"Share of the head (%)", {faintestPercent, 100}, Spacing::Logarithmic};
    const int mostColumns = qCeil(scene.pixelsAcross / std::sqrt(2.0 * static_cast<double>(lanes.size()) - 1));
    if (kept.run.lock() != scene.run || kept.side != scene.place.side || kept.mostColumns != mostColumns) {
        kept = {scene.run, scene.place.side, mostColumns, {}};
        for (const int lane : lanes) kept.heats.push_back(scaleHeat(scene, lane, span, mostColumns));
    }
    for (const auto& [lane, heat] : std::views::zip(lanes, kept.heats))
        figure.panels.push_back(scaleMap(scene, lane, heat));
    return figure;
}

Figure headScalesFigure(const Scene& scene) {
    const Place place = scene.place;
    const QString title = sideName(place.side) + " scales of " + headText(place.layer, place.head);
    std::vector<std::pair<int, Magnitudes>> histograms;
    BinSpan span;
    for (const int lane : distinctLanes(scene)) {
        const Magnitudes magnitudes = ofHead(scene, lane, place.layer, place.head);
        if (scene.run->setsSharedAxes(lane)) span.include(spanOf(magnitudes, scaled(scene, lane)));
        if (!magnitudes.empty()) histograms.emplace_back(lane, magnitudes);
    }
    if (span.empty()) return nothingInHead(scene, title);

    Figure figure = blankFigure(title, {});
    figure.about = "The share of each format's scales in bins of a quarter octave.";
    Panel& panel = figure.panels.emplace_back();
    Range percents{0, 0};
    for (const auto& [lane, magnitudes] : histograms) {
        Curve& curve = addScaleCurve(scene, figure, lane);
        curve.steps = true;
        for (int bin = span.first - 1; bin <= std::min(span.last + 1, magnitudeBins - 1); ++bin) {
            curve.add(magnitudeOfBin(bin + 0.5), magnitudes.percentIn(bin));
            percents.include(1.05 * magnitudes.percentIn(bin));
        }
    }
    panel.x = axisOver(magnitudeLabel, edgesOf(span), Spacing::Logarithmic);
    figure.y = axisOver("Share of the head (%)", percents, Spacing::Linear);
    describeCurves(
        panel, [](double x) { return binText(binOfMagnitude(x)); }, [](double y) { return numberText(y, 3) + '%'; });
    return figure;
}

Figure layerScalesFigure(const Scene& scene) {
    const RunSnapshot& run = *scene.run;
    const QString title = "Median " + sideName(scene.place.side) + " scale by layer (band: middle 80%)";
    Figure figure = blankFigure(title, {});
    figure.about = toQString(metrics::scale.description);
    Panel& panel = figure.panels.emplace_back();
    Range range;
    for (const int lane : distinctLanes(scene)) {
        Curve& curve = addScaleCurve(scene, figure, lane);
        for (const int layer : run.cachedLayers) {
            const ScaleSpread& spread = run.spreads[lane][layer][scene.place.side];
            curve.add(layer, spread.median);
            // A layer without scales leaves a gap, and one between two gaps would not show as a line.
            curve.dots |= spread.span.empty() && run.head(lane, layer, 0) != nullptr;
            if (run.setsSharedAxes(lane)) {
                range.include(spread.low);
                range.include(spread.high);
            }
            if (!standsForSelected(scene, lane)) continue;
            curve.lowest << spread.low;
            curve.highest << spread.high;
        }
    }
    if (range.empty()) return scene.notMeasured(title, scalesCome);

    figure.y = axisOver("Scale (model units)", range, Spacing::Logarithmic);
    scene.alongLayers(panel);
    describeCurves(panel, [](double layer) { return "Median of layer " + numberText(layer); }, scaleText);
    return figure;
}

Figure positionScalesFigure(const Scene& scene) {
    const RunSnapshot& run = *scene.run;
    const Place place = scene.place;
    const QString title = sideName(place.side) + " scale by position, " + headText(place.layer, place.head);
    Figure figure = blankFigure(title, {});
    figure.about = "The mean over all windows, and for the selected format a band from the least to the largest.";
    Panel& panel = figure.panels.emplace_back();
    const ValueStats* values = run.values(place.layer, place.head, place.side);
    Range range;
    // Points closer than this would only blur the lines. The band keeps their extremes.
    constexpr int pixelsPerPoint = 4;
    const int usedBins = divideUp(run.start.ctx, std::max(run.start.positionsPerBin, 1));
    const int binsPerPoint = std::max(1, usedBins * pixelsPerPoint / std::max(scene.pixelsAcross, 1));
    const auto shown = [](double value) { return value > 0 ? value : NAN; };
    for (const int lane : distinctLanes(scene)) {
        const HeadStats* stats = run.head(lane, place.layer, place.head);
        if (stats == nullptr || values == nullptr) continue;
        const auto& folds = scaled(scene, lane) ? stats->sides[place.side].scalesByPosition : values->tokenPeaks;
        Curve& curve = addScaleCurve(scene, figure, lane, "each token's largest value");
        for (const auto [point, neighbours] : folds | std::views::chunk(binsPerPoint) | std::views::enumerate) {
            Fold fold;
            for (const Fold& neighbour : neighbours) fold.merge(neighbour);
            if (fold.count == 0) continue;
            curve.add((static_cast<double>(point) + 0.5) * binsPerPoint * run.start.positionsPerBin - 0.5,
                      shown(static_cast<double>(fold.sum) / fold.count));
            if (!standsForSelected(scene, lane)) continue;
            curve.lowest << (fold.lowest > 0 ? fold.lowest : curve.y.back());
            curve.highest << shown(fold.highest);
        }
        if (!run.setsSharedAxes(lane)) continue;
        for (const double scale : curve.y + curve.lowest + curve.highest) range.include(scale);
    }
    if (range.empty()) return nothingInHead(scene, title);

    // A fixed scale of 1 would otherwise lie on the frame.
    figure.y = axisOver("Scale (model units)", {range.low / 1.01, range.high * 1.01}, Spacing::Logarithmic);
    scene.alongPositions(panel, 0);
    describeCurves(panel, [](double x) { return "Mean around position " + numberText(std::ceil(x), 9); }, scaleText);
    return figure;
}

}  // namespace kvscope
