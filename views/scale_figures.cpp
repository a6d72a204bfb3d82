#include "views/scale_figures.h"

#include <algorithm>

#include "engine/records/lane_wording.h"
#include "views/magnitudes.h"
#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {
namespace {

constexpr double tailShare = 0.01;
constexpr double faintestPercent = 0.01;
constexpr auto magnitudeLabel = "Magnitude (model units)";
constexpr auto scalesCome = "Scales come layer by layer with the first tokens.";

// The bins that an axis shows, both ends included.
struct BinSpan {
    int first = magnitudeBins;
    int last = -1;

    bool empty() const { return first > last; }
    Range edges() const { return {magnitudeOfBin(first), magnitudeOfBin(last + 1)}; }
    PlotAxis axis() const { return axisOver(magnitudeLabel, edges(), Spacing::Logarithmic); }

    // Values trail off towards zero without end, so their lowest tail is left out. Scales are kept whole.
    void include(const Magnitudes& magnitudes, bool areScales) {
        if (magnitudes.onlyZeros()) return;
        first = std::min(first, magnitudes.quantileBin(areScales ? 0 : tailShare));
        last = std::max(last, magnitudes.quantileBin(1));
    }
};

Magnitudes ofHead(const Scene& scene, int lane, int layer, int head) {
    Magnitudes magnitudes;
    magnitudes.add(scalesOrValues(*scene.run, lane, layer, head, scene.place.side));
    return magnitudes;
}

Magnitudes ofLayer(const Scene& scene, int lane, int layer) {
    Magnitudes magnitudes;
    for (int head = 0; head < scene.run->mostHeads; ++head) {
        magnitudes.add(scalesOrValues(*scene.run, lane, layer, head, scene.place.side));
    }
    return magnitudes;
}

bool scaled(const Scene& scene, int lane) {
    return hasScales(*scene.run, lane, scene.place.side);
}

// Plain casts are all given the same values, so one curve stands for them: the selected one's, or the first one's.
std::vector<int> curveLanes(const Scene& scene) {
    std::vector<int> lanes;
    bool hasValues = false;
    const LaneSummary& selected = scene.run->lanes[scene.place.lane];
    const bool selectedStands =
        !scaled(scene, selected.lane) && !selected.quantizedNothing() && !scene.run->failed(selected.lane);
    for (int lane = 0; lane < scene.run->laneCount(); ++lane) {
        if (scene.run->lanes[lane].quantizedNothing()) continue;
        const bool mayStand = !selectedStands || lane == scene.place.lane;
        if (scaled(scene, lane) || (mayStand && !std::exchange(hasValues, true))) lanes.push_back(lane);
    }
    return lanes;
}

Key curveKey(const Scene& scene, int lane) {
    Key key = scene.laneLineKey(lane);
    if (!scaled(scene, lane)) key.name += " (values)";
    if (scene.run->failed(lane)) key.name += " (failed)";
    return key;
}

QString binText(int bin) {
    return numberText(magnitudeOfBin(bin), 3) + " to " + numberText(magnitudeOfBin(bin + 1), 3);
}

Place placeAt(const Scene& scene, int lane, double x) {
    const int heads = scene.run->mostHeads;
    const int column = itemAt((x + 0.5) * heads - 0.5, scene.run->layerCount() * heads);
    return {lane, column / heads, column % heads, scene.place.side};
}

QString contentOf(const Scene& scene, int lane) {
    if (scene.run->lanes[lane].quantizedNothing()) return toQString(quantizedNothingText);
    const QString content = scaled(scene, lane) ? "scales" : "values (no scales)";
    return scene.run->failed(lane) ? "failed; " + content : content;
}

Panel scaleMap(const Scene& scene, int lane, BinSpan span) {
    const int heads = scene.run->mostHeads;
    Panel panel;
    panel.heading = scene.laneKey(lane);
    panel.subheading = contentOf(scene, lane);
    panel.x = scene.layerAxis();
    HeatMap heat(panel.x.range, span.edges(), scene.run->layerCount() * heads, span.last - span.first + 1);
    for (int column = 0; column < heat.columns; ++column) {
        const Magnitudes magnitudes = ofHead(scene, lane, column / heads, column % heads);
        for (int row = 0; row < heat.rows; ++row) {
            const double percent = magnitudes.percentIn(span.first + row);
            if (percent > 0) heat.at(column, row) = percent;
        }
    }
    panel.heatMaps.push_back(std::move(heat));
    panel.marker = scene.place.layer - 0.5 + (scene.place.head + 0.5) / heads;
    panel.pick = [scene, lane](QPointF point) { scene.selection->select(placeAt(scene, lane, point.x())); };
    panel.describe = [scene, lane](QPointF point) {
        const Place place = placeAt(scene, lane, point.x());
        const Magnitudes magnitudes = ofHead(scene, lane, place.layer, place.head);
        const QString where = scene.laneName(lane) + ", " + headText(place.layer, place.head) + '\n';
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

}  // namespace

Figure scaleMapsFigure(const Scene& scene) {
    const RunSnapshot& run = *scene.run;
    const QString title = sideName(scene.place.side) + " scales of every layer and head";
    BinSpan span;
    for (int lane = 0; lane < run.laneCount(); ++lane) {
        if (!run.setsSharedAxes(lane)) continue;
        for (int column = 0; column < run.layerCount() * run.mostHeads; ++column) {
            span.include(ofHead(scene, lane, column / run.mostHeads, column % run.mostHeads), scaled(scene, lane));
        }
    }
    if (span.empty()) return scene.notMeasured(title, scalesCome);

    Figure figure = blankFigure(title, {});
    figure.wraps = true;
    figure.y = span.axis();
    figure.colours = PlotAxis{"Share of the head (%)", {faintestPercent, 100}, Spacing::Logarithmic};
    for (int lane = 0; lane < run.laneCount(); ++lane) figure.panels.push_back(scaleMap(scene, lane, span));
    return figure;
}

Figure headScalesFigure(const Scene& scene) {
    const Place place = scene.place;
    const QString title = sideName(place.side) + " scales of " + headText(place.layer, place.head);
    const std::vector<int> lanes = curveLanes(scene);
    BinSpan span;
    for (const int lane : lanes) {
        if (scene.run->setsSharedAxes(lane))
            span.include(ofHead(scene, lane, place.layer, place.head), scaled(scene, lane));
    }
    const bool measured = scene.run->values(place.layer, place.head, place.side) != nullptr;
    if (span.empty() && measured) return blankFigure(title, "Nothing here is finite and above zero.");
    if (span.empty()) return scene.notMeasured(title, scalesCome);

    Figure figure = blankFigure(title, {});
    Panel& panel = figure.panels.emplace_back();
    Range percents{0, 0};
    for (const int lane : lanes) {
        const Magnitudes magnitudes = ofHead(scene, lane, place.layer, place.head);
        if (magnitudes.empty()) continue;
        Curve& curve = panel.curves.emplace_back(lanePen(lane, lane == place.lane));
        curve.steps = true;
        for (int bin = span.first - 1; bin <= std::min(span.last + 1, magnitudeBins - 1); ++bin) {
            curve.add(magnitudeOfBin(bin + 0.5), magnitudes.percentIn(bin));
            percents.include(1.05 * magnitudes.percentIn(bin));
        }
        figure.legend.push_back(curveKey(scene, lane));
    }
    panel.x = span.axis();
    figure.y = axisOver("Share per quarter octave (%)", percents, Spacing::Linear);
    panel.describe = [scene, lanes](QPointF point) {
        const int bin = binOfMagnitude(point.x());
        QString text = binText(bin);
        for (const int lane : lanes) {
            const Magnitudes magnitudes = ofHead(scene, lane, scene.place.layer, scene.place.head);
            if (magnitudes.empty()) continue;
            text += '\n' + curveKey(scene, lane).name + ": " + numberText(magnitudes.percentIn(bin), 3) + '%';
        }
        return text;
    };
    return figure;
}

Figure layerScalesFigure(const Scene& scene) {
    const QString title = "Median " + sideName(scene.place.side) + " scale by layer (band: middle 80%)";
    const std::vector<int> lanes = curveLanes(scene);
    const auto quantile = [](const Magnitudes& magnitudes, double share) {
        return magnitudes.onlyZeros() ? NAN : magnitudeOfBin(magnitudes.quantileBin(share) + 0.5);
    };
    Figure figure = blankFigure(title, {});
    Panel& panel = figure.panels.emplace_back();
    Range range;
    for (const int lane : lanes) {
        Curve& curve = panel.curves.emplace_back(lanePen(lane, lane == scene.place.lane));
        for (int layer = 0; layer < scene.run->layerCount(); ++layer) {
            const Magnitudes magnitudes = ofLayer(scene, lane, layer);
            curve.add(layer, quantile(magnitudes, 0.5));
            // A layer without scales leaves a gap, and one between two gaps would not show as a line.
            curve.dots |= magnitudes.onlyZeros() && scene.run->head(lane, layer, 0) != nullptr;
            if (scene.run->setsSharedAxes(lane)) {
                range.include(quantile(magnitudes, 0.1));
                range.include(quantile(magnitudes, 0.9));
            }
            if (lane != scene.place.lane) continue;
            curve.lowest << quantile(magnitudes, 0.1);
            curve.highest << quantile(magnitudes, 0.9);
        }
        figure.legend.push_back(curveKey(scene, lane));
    }
    if (range.empty()) return scene.notMeasured(title, scalesCome);

    figure.y = axisOver("Model units", range, Spacing::Logarithmic);
    panel.x = scene.layerAxis();
    panel.marker = scene.place.layer;
    panel.pick = [scene](QPointF point) {
        Place place = scene.place;
        place.layer = itemAt(point.x(), scene.run->layerCount());
        scene.selection->select(place);
    };
    panel.describe = [scene, lanes, quantile](QPointF point) {
        const int layer = itemAt(point.x(), scene.run->layerCount());
        QString text = QString("Median of layer %1").arg(layer);
        for (const int lane : lanes) {
            const double median = quantile(ofLayer(scene, lane, layer), 0.5);
            text += '\n' + curveKey(scene, lane).name + ": " + valueText(metrics::scale, median);
        }
        return text;
    };
    return figure;
}

}  // namespace kvscope
