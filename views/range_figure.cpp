#include "engine/records/format_limits.h"
#include "engine/records/lane_wording.h"
#include "views/scale_figures.h"
#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {
namespace {

// The magnitudes that the format keeps. Scales that follow the values reach as far as the largest of them.
std::optional<Range> keptRange(const Scene& scene, int lane) {
    const Place& place = scene.place;
    const auto range = formatRange(scene.run->results, lane, place.layer, place.head, place.side);
    if (!range) return std::nullopt;
    return Range{range->flushedBelow, range->followsValues ? range->highest : range->clippedAbove};
}

// The part of the histogram that lies between two magnitudes, standing on the floor of a row.
Curve ridge(const Magnitudes& values, int row, Range between, const QColor& shade) {
    double most = 0;
    for (int bin = 1; bin < magnitudeBins; ++bin) most = std::max(most, values.countIn(bin));
    Curve curve({}, Qt::NoPen);
    curve.shade = shade;
    for (int bin = binOfMagnitude(between.low); between.length() > 0 && bin <= binOfMagnitude(between.high); ++bin) {
        // In logarithms, or a few clipped outliers would not show beside the bulk.
        const double height = 2 * rowReach * std::log1p(values.countIn(bin)) / std::log1p(most);
        for (const int edge : {bin, bin + 1}) {
            curve.x << std::clamp(magnitudeOfBin(edge), between.low, between.high);
            curve.lowest << row + rowReach;
            curve.highest << row + rowReach - height;
        }
    }
    return curve;
}

QString lossText(const Scene& scene, int lane) {
    const HeadStats* head = scene.run->head(lane, scene.place.layer, scene.place.head);
    if (head == nullptr || head->sides[scene.place.side].values == 0) return {};
    const SideStats& stats = head->sides[scene.place.side];
    QStringList losses;
    for (const auto& [count, fate] : {std::pair(stats.nonFinite, "not finite"), std::pair(stats.saturated, "clipped"),
                                      std::pair(stats.flushed, "flushed")}) {
        const double share = static_cast<double>(count) / static_cast<double>(stats.values);
        if (count > 0) losses << valueText(faults().front(), share) + ' ' + fate;
    }
    return losses.isEmpty() ? "none lost" : losses.join(", ");
}

QString describeRange(const Scene& scene, int lane) {
    const Place& place = scene.place;
    const auto range = formatRange(scene.run->results, lane, place.layer, place.head, place.side);
    QStringList lines{"In this head: " + lossText(scene, lane)};
    if (range) {
        lines << "Range: " + numberText(range->flushedBelow, 3) + " to " + numberText(range->clippedAbove, 3) +
                     ", at most " + numberText(range->highest, 3)
              << toQString(range->note).replace(". ", ".\n");
    }
    for (const Fault& fault : faults()) {
        lines << toQString(fault.label) + ", all heads: " + toQString(faultText(fault, scene.run->lanes[lane].pooled));
    }
    return lines.join('\n');
}

QString rangeData(const Scene& scene, const Magnitudes& values) {
    QString text = copiedLine({"Format", "Flushed below", "Clipped above", "Lost"});
    for (int lane = 0; lane < scene.run->laneCount(); ++lane) {
        if (const auto kept = keptRange(scene, lane)) {
            text += copiedLine(
                {scene.laneName(lane), QString::number(kept->low), QString::number(kept->high), lossText(scene, lane)});
        }
    }
    text += copiedLine({"Magnitude from", "to", "Values"});
    for (int bin = 1; bin < magnitudeBins; ++bin) {
        if (values.countIn(bin) == 0) continue;
        text += copiedLine({QString::number(magnitudeOfBin(bin)), QString::number(magnitudeOfBin(bin + 1)),
                            QString::number(values.countIn(bin), 'f', 0)});
    }
    return text;
}

}  // namespace

Figure rangesFigure(const Scene& scene) {
    const RunSnapshot& run = *scene.run;
    const Place place = scene.place;
    const QString title =
        sideName(place.side) + " values of " + headText(place.layer, place.head) + " against each format's range";
    const ValueStats* stats = run.values(place.layer, place.head, place.side);
    if (stats == nullptr) return scene.notMeasured(title, scalesCome);
    Magnitudes values;
    values.add(&stats->magnitudes);
    if (values.onlyZeros()) return blankFigure(title, "Nothing here is finite and above zero.");

    Figure figure = scene.figureOfLanes(title);
    figure.about =
        "Each row is the histogram of the model's own values, with heights in logarithms. The shares beside "
        "it were counted as the format stored its values.";
    Panel& panel = figure.panels.emplace_back(scene.panelOfLanes(std::bind_front(describeRange, scene)));
    const Range bulk{magnitudeOfBin(values.quantileBin(0.001)), 2 * magnitudeOfBin(values.quantileBin(1) + 1)};
    panel.x = axisOver(magnitudeLabel, bulk, Spacing::Logarithmic);
    const auto [low, high] = panel.x.range;
    for (int lane = 0; lane < run.laneCount(); ++lane) {
        const Range kept = keptRange(scene, lane).value_or(Range{0, INFINITY});
        // The last bin may reach past the range although no value does.
        const HeadStats* head = run.head(lane, place.layer, place.head);
        const bool clips = head != nullptr && head->sides[place.side].saturated > 0 &&
                           !run.start.lanes[lane].sidesIn(place.layer)[place.side].followsValues;
        const Range inside{std::clamp(kept.low, low, high), clips ? std::clamp(kept.high, low, high) : high};
        QColor flushed = scene.laneColour(lane);
        flushed.setAlpha(70);
        panel.curves.push_back(ridge(values, lane, inside, scene.laneColour(lane)));
        if (inside.low > low) panel.curves.push_back(ridge(values, lane, {low, inside.low}, flushed));
        if (inside.high < high) panel.curves.push_back(ridge(values, lane, {inside.high, high}, alarmColour()));
        for (const double end : {kept.low, kept.high}) {
            if (end > low && end < high) panel.limits.push_back({lane, end});
        }
        panel.rowNotes << (run.lanes[lane].quantizedNothing() ? toQString(quantizedNothingText)
                                                              : lossText(scene, lane));
    }
    std::erase_if(panel.curves, [](const Curve& curve) { return curve.x.isEmpty(); });
    QColor faint = swatchColour(referenceSwatch);
    faint.setAlpha(70);
    figure.legend = {{"flushed to zero", faint},
                     {"kept", swatchColour(referenceSwatch)},
                     {"clipped", alarmColour()},
                     {.name = "end of the range", .fill = {}, .isLimit = true}};
    figure.data = [scene, values] { return rangeData(scene, values); };
    return figure;
}

}  // namespace kvscope
