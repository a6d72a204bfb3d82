#include "views/tensor_figures.h"

#include <ranges>

#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {
namespace {

double errorAt(const HeadTensor& tensor, size_t index) {
    return static_cast<double>(tensor.dequantized[index]) - tensor.originals[index];
}

QPoint cellAt(const HeadTensor& tensor, QPointF point) {
    return {tensor.firstPosition + itemAt(point.x() - tensor.firstPosition, tensor.tokens()),
            itemAt(point.y(), tensor.channels())};
}

Figure mapsOf(const HeadTensor& tensor, const QString& title) {
    Figure figure = blankFigure(title, {});
    figure.y = {"Channel", rangeOfItems(tensor.channels()), Spacing::Whole};
    figure.yPointsDown = true;
    figure.wholeX = Range{tensor.firstPosition - 0.5, tensor.firstPosition + tensor.tokens() - 0.5};
    figure.diverges = true;
    return figure;
}

// Returns the largest finite magnitude.
double addMap(const Scene& scene, const HeadTensor& tensor, Figure& figure, const Key& heading, const auto& valueAt) {
    Panel& panel = figure.panels.emplace_back();
    panel.heading = heading;
    panel.x = {"Position in the window (tokens)", scene.zoom.value_or(*figure.wholeX), Spacing::Whole};
    HeatMap& heat = panel.heatMaps.emplace_back(*figure.wholeX, figure.y.range, tensor.tokens(), tensor.channels());
    heat.extreme = Extreme::FarthestFromZero;
    Range sizes{0, 0};
    bool alarming = false;
    for (size_t index = 0; int token : std::views::iota(0, heat.columns)) {
        for (int channel = 0; channel < heat.rows; ++channel) {
            const double value = valueAt(index++);
            heat.at(token, channel) = std::isfinite(value) ? value : INFINITY;
            alarming |= !std::isfinite(value);
            sizes.include(std::abs(value));
        }
    }
    if (alarming && figure.legend.empty()) figure.legend.push_back({"not finite", alarmColour()});
    const Place& place = scene.place;
    if (place.window == tensor.window && place.position > panel.x.range.low && place.position < panel.x.range.high) {
        panel.outline = QRectF(place.position - 0.5, place.channel - 0.5, 1, 1);
        panel.marker = place.position;
    }
    // The scene keeps the tensor alive.
    panel.pick = [scene, &tensor](QPointF point) {
        Place picked = scene.place;
        picked.window = tensor.window;
        picked.position = cellAt(tensor, point).x();
        picked.channel = cellAt(tensor, point).y();
        scene.selection->select(picked);
    };
    panel.describe = [run = scene.run, &tensor](QPointF point) {
        const QPoint cell = cellAt(tensor, point);
        return storedValueText(tensor, cell.x(), cell.y()).join('\n');
    };
    return sizes.high;
}

// The largest magnitude in each channel. One that is zero or not finite leaves a gap.
void addPeaks(Curve& curve, const HeadTensor& tensor, const auto& valueAt) {
    std::vector<double> peaks(tensor.channels());
    for (size_t start = 0; start < tensor.originals.size(); start += peaks.size()) {
        for (size_t channel = 0; channel < peaks.size(); ++channel) {
            const double value = valueAt(start + channel);
            peaks[channel] = std::isnan(value) ? INFINITY : std::max(peaks[channel], std::abs(value));
        }
    }
    for (const auto [channel, peak] : std::views::enumerate(peaks)) {
        curve.add(static_cast<double>(channel), peak > 0 && std::isfinite(peak) ? peak : NAN);
    }
}

}  // namespace

const HeadTensor* shownTensor(const Scene& scene) {
    const auto& [lane, layer, head, side, window, position, channel] = scene.place;
    const HeadTensor* exact = scene.run->results.tensor(lane, layer, head, side, window, position);
    return exact != nullptr ? exact : scene.run->results.tensor(lane, layer, head, side);
}

QPoint worstCell(const HeadTensor& tensor) {
    const auto size = [&](int index) {
        const double error = errorAt(tensor, index);
        return std::isnan(error) ? INFINITY : std::abs(error);
    };
    const int index = std::ranges::max(std::views::iota(0, static_cast<int>(tensor.originals.size())), {}, size);
    return {tensor.firstPosition + index / tensor.channels(), index % tensor.channels()};
}

QStringList storedValueText(const HeadTensor& tensor, int position, int channel) {
    const int token = position - tensor.firstPosition;
    const size_t index = static_cast<size_t>(token) * tensor.channels() + channel;
    const auto exact = [](double value) { return QString::number(value, 'g', 6); };
    QStringList lines{QString("Position %1, channel %2").arg(position).arg(channel),
                      "original " + exact(tensor.originals[index]), "dequantized " + exact(tensor.dequantized[index]),
                      "error " + exact(errorAt(tensor, index))};
    if (tensor.storage[token] == TokenStorage::Raw) return lines << "kept unquantized";
    if (tensor.storage[token] == TokenStorage::Restored)
        return lines << "quantized once and restored, so without a code";
    lines << QString("code %1 (0x%2)").arg(tensor.codes[index]).arg(tensor.codes[index], 0, 16)
          << "level " + exact(tensor.levels[index])
          << (tensor.scales.empty() ? "no scale" : "scale " + exact(tensor.scales[index]));
    if (!tensor.offsets.empty()) lines << "offset " + exact(tensor.offsets[index]);
    if (!tensor.direct) lines << "(code, level and scale are of the rotated or centred row)";
    return lines;
}

Figure tensorFigure(const Scene& scene) {
    const HeadTensor& tensor = *shownTensor(scene);
    Figure figure = mapsOf(tensor, sideName(tensor.side) + " of " + headText(tensor.layer, tensor.head) + ", window " +
                                       numberText(tensor.window));
    figure.about = "The reference's values, and what they read as after passing through the format.";
    Key stored = scene.laneKey(tensor.lane);
    stored.name += ", dequantized";
    const double original = addMap(scene, tensor, figure, {"original", swatchColour(referenceSwatch)},
                                   [&](size_t at) { return tensor.originals[at]; });
    const double dequantized = addMap(scene, tensor, figure, stored, [&](size_t at) { return tensor.dequantized[at]; });
    figure.colours = signedAxis("Value (model units)", std::max(original, dequantized));
    return figure;
}

Figure tensorErrorFigure(const Scene& scene) {
    const HeadTensor& tensor = *shownTensor(scene);
    Figure figure = mapsOf(tensor, "Error: dequantized minus original");
    figure.about = "Stripes along the tokens are channels that the format serves badly; upright ones are tokens.";
    const double largest =
        addMap(scene, tensor, figure, scene.laneKey(tensor.lane), [&](size_t at) { return errorAt(tensor, at); });
    figure.colours = signedAxis("Error (model units)", largest);
    return figure;
}

Figure channelFigure(const Scene& scene) {
    const HeadTensor& shown = *shownTensor(scene);
    Figure figure = blankFigure("Channel profile: the largest value, and each format's largest error", {});
    figure.about = "Over the tokens above. A few large channels set the scale that all others must share.";
    Panel& panel = figure.panels.emplace_back();
    Curve& values = panel.curves.emplace_back("largest value", swatchPen(referenceSwatch, true));
    addPeaks(values, shown, [&](size_t at) { return shown.originals[at]; });
    figure.legend.push_back({values.name, Qt::NoBrush, values.pen});
    for (int lane = 1; lane < scene.run->laneCount(); ++lane) {
        const HeadTensor* tensor =
            scene.run->results.tensor(lane, shown.layer, shown.head, shown.side, shown.window, shown.firstPosition);
        if (tensor != nullptr)
            addPeaks(scene.addCurve(figure, lane), *tensor, [&](size_t at) { return errorAt(*tensor, at); });
    }
    figure.legend.append_range(std::exchange(figure.laneLegend, {}));
    Range range;
    for (Curve& curve : panel.curves) {
        curve.steps = true;
        for (const double peak : curve.y) range.include(peak);
    }
    if (range.empty()) return blankFigure(figure.title, "Nothing here is finite and above zero.");

    figure.y = axisOver("Model units", range, Spacing::Logarithmic);
    panel.x = {"Channel", rangeOfItems(shown.channels()), Spacing::Whole};
    panel.marker = scene.place.channel;
    panel.pick = [selection = scene.selection, place = scene.place](QPointF point) mutable {
        place.channel = qRound(point.x());
        selection->select(place);
    };
    describeCurves(
        panel, [](double x) { return "Channel " + numberText(x); },
        [](double y) { return valueText(metrics::scale, y); });
    return figure;
}

}  // namespace kvscope
