#include "views/tune_figures.h"

#include "engine/format/format.h"
#include "engine/support/input_error.h"
#include "views/kl_figures.h"
#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {
namespace {

QString measuredText(const MeasuredKl& kl) {
    return klText(kl.mean) + (std::isfinite(kl.high) ? " (95%: " + valueText(metrics::klMean, kl.low) + " to " +
                                                           valueText(metrics::klMean, kl.high) + ')'
                                                     : "");
}

Panel sidePanel(const Scene& scene, Side side) {
    const std::vector<Attribution>& attributions = scene.run->results.attributions;
    Panel panel;
    panel.heading.name = "only " + sideName(side) + " quantized";
    for (int row = 0; const Attribution& attribution : attributions) {
        const MeasuredKl& kl = attribution.sides[side];
        panel.rowNotes << valueText(metrics::klMean, kl.mean);
        if (std::isfinite(kl.mean)) panel.bars.push_back({row, {0, kl.mean}, scene.laneColour(attribution.lane)});
        ++row;
    }
    const auto attributionAt = [run = scene.run](QPointF point) -> const Attribution& {
        const std::vector<Attribution>& all = run->results.attributions;
        return all[itemAt(point.y(), static_cast<int>(all.size()))];
    };
    panel.pick = [selection = scene.selection, attributionAt](QPointF point) {
        selection->selectLane(attributionAt(point).lane);
    };
    panel.describe = [scene, attributionAt](QPointF point) {
        const Attribution& parts = attributionAt(point);
        return QString(scene.laneName(parts.lane) + "\nOnly K: " + measuredText(parts.sides[Keys]) +
                       "\nOnly V: " + measuredText(parts.sides[Values]) + "\nBoth: " + measuredText(parts.whole));
    };
    return panel;
}

// NaN for a format that only a later version knows.
double plannedBits(const Scene& scene, int layer, Side side) {
    try {
        const Format format = parseFormat(scene.run->results.tuning->layers.at(layer));
        return bitsPerValue(format.usual.sides[side].quantizer, scene.run->start.layers[layer].headDim);
    } catch (const InputError&) {
        return NAN;
    }
}

}  // namespace

Figure sidesFigure(const Scene& scene) {
    const std::vector<Attribution>& attributions = scene.run->results.attributions;
    const QString title = "K against V";
    if (attributions.empty()) {
        return blankFigure(
            title, scene.errandText(Errand::Attribution,
                                    "Press Attribute to see whether " +
                                        (scene.place.lane == 0 ? "each format" : scene.laneName(scene.place.lane)) +
                                        " loses more in K or in V."));
    }
    Figure figure = blankFigure(title, {});
    figure.about = "The KL with only the keys, or only the values, quantized. Hover over a bar for its interval.";
    Range kl{0, 0};
    for (const Attribution& attribution : attributions) {
        figure.rows.push_back(scene.laneKey(attribution.lane));
        for (const MeasuredKl& side : attribution.sides) kl.include(side.mean);
    }
    for (const Side side : {Keys, Values}) {
        figure.panels.emplace_back(sidePanel(scene, side)).x =
            axisOver(labelWithUnit(metrics::klMean), kl, Spacing::Linear);
    }
    return figure;
}

Figure layerSharesFigure(const Scene& scene) {
    const std::vector<Attribution>& attributions = scene.run->results.attributions;
    const QString title = "Each layer's share of the KL";
    if (attributions.empty()) {
        return blankFigure(title, scene.errandText(Errand::Attribution, "Attribute also quantizes each layer alone."));
    }
    Figure figure = blankFigure(title, {});
    figure.about = "The KL with only that layer quantized, as a share of the sum over all layers.";
    Panel& panel = figure.panels.emplace_back();
    Range shares{0, 0};
    for (const Attribution& attribution : attributions) {
        Curve& curve = scene.addCurve(figure, attribution.lane);
        curve.dots = attribution.lane == scene.place.lane;
        for (const int layer : scene.run->cachedLayers) {
            curve.add(layer, 100 * attribution.shareOf(layer));
            shares.include(1.05 * curve.y.back());
        }
    }
    if (shares.length() == 0) return blankFigure(title, noKl);
    figure.legend = std::exchange(figure.laneLegend, {});
    figure.y = axisOver("Share of the KL (%)", shares, Spacing::Linear);
    scene.alongLayers(panel);
    describeCurves(
        panel, [](double layer) { return "Layer " + numberText(layer); },
        [](double share) { return numberText(share, 3) + '%'; });
    return figure;
}

Figure planFigure(const Scene& scene) {
    const std::optional<Tuning>& tuning = scene.run->results.tuning;
    const QString title = "The tuned plan";
    if (!tuning) {
        return blankFigure(title,
                           scene.errandText(Errand::Tuning,
                                            "Press Tune to search formats for the K and V of each layer.\n"
                                            "It searches on half of the run's text, and confirms on the other half."));
    }
    Figure figure = blankFigure(title, {});
    figure.about = "Codes and scales, without the tokens that stay unquantized. Hover for a layer's format.";
    Panel& panel = figure.panels.emplace_back();
    Range bits{0, 1};
    for (const Side side : {Keys, Values}) {
        const QPen pen(side == Keys ? inkColour({}, 1) : swatchColour(referenceSwatch), 2,
                       side == Keys ? Qt::SolidLine : Qt::DotLine);
        Curve& curve = panel.curves.emplace_back(sideName(side), pen);
        curve.steps = true;
        for (const int layer : scene.run->cachedLayers) {
            curve.add(layer, plannedBits(scene, layer, side));
            bits.include(1.1 * curve.y.back());
        }
        figure.legend.push_back({curve.name, Qt::NoBrush, pen});
    }
    figure.y = axisOver("Size of a value (bits)", bits, Spacing::Linear);
    scene.alongLayers(panel);
    describeCurves(
        panel,
        [formats = tuning->layers](double layer) {
            return "Layer " + numberText(layer) + ": " + toQString(formats.at(qRound(layer)));
        },
        [](double size) { return numberText(size, 3) + " bits"; });
    return figure;
}

}  // namespace kvscope
