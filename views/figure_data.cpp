#include "views/figure_export.h"
#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {
namespace {

QString exactText(double value) {
    return std::isnan(value) ? QString() : QString::number(value, 'g', 9);
}

QString barLines(const Figure& figure, const Panel& panel) {
    QString text = copiedLine({"Row", "Part", panel.x.label, "Starting at"});
    for (const Bar& bar : panel.bars) {
        text += copiedLine({figure.rows[bar.row].name, bar.part.isEmpty() ? panel.heading.name : bar.part,
                            exactText(bar.span.length()), exactText(bar.span.low)});
    }
    for (const Limit& limit : panel.limits) {
        text += copiedLine({figure.rows[limit.row].name, "mark", exactText(limit.x), {}});
    }
    return text;
}

QString pointLines(const Figure& figure, const Panel& panel) {
    QString text = copiedLine({"Series", panel.x.label, figure.y.label, "Low", "High"});
    for (const Spot& spot : panel.spots) {
        const Range interval = spot.interval.empty() ? Range{NAN, NAN} : spot.interval;
        text += copiedLine({spot.name, exactText(spot.at.x()), exactText(spot.at.y()), exactText(interval.low),
                            exactText(interval.high)});
    }
    for (const Curve& curve : panel.curves) {
        for (qsizetype i = 0; i < curve.x.size(); ++i) {
            text += copiedLine({curve.name, exactText(curve.x[i]), exactText(curve.y.value(i, NAN)),
                                exactText(curve.lowest.value(i, NAN)), exactText(curve.highest.value(i, NAN))});
        }
    }
    return text;
}

// A map in a row of its own numbers its parts; any other gives the middle of each cell.
QString cellLines(const Figure& figure, const Panel& panel, const HeatMap& heat) {
    const bool inRow = !figure.rows.empty();
    const QString name = inRow ? figure.rows[qRound((heat.y.low + heat.y.high) / 2)].name : panel.heading.name;
    QString text;
    for (int column = 0; column < heat.columns; ++column) {
        const QString x = exactText(valueAlong({{}, heat.x, panel.x.spacing}, (column + 0.5) / heat.columns));
        for (int row = 0; row < heat.rows; ++row) {
            if (std::isnan(heat.at(column, row))) continue;
            const double y = inRow ? row : valueAlong({{}, heat.y, figure.y.spacing}, (row + 0.5) / heat.rows);
            text += copiedLine({name, x, exactText(y), exactText(heat.at(column, row))});
        }
    }
    return text;
}

}  // namespace

QString dataOf(const Figure& figure) {
    if (figure.data) return figure.data();
    QString text;
    if (figure.colours && !figure.panels.empty()) {
        text = copiedLine({"Series", figure.panels.front().x.label, figure.rows.empty() ? figure.y.label : "KV head",
                           figure.colours->label});
    }
    for (const Panel& panel : figure.panels) {
        for (const HeatMap& heat : panel.heatMaps) text += cellLines(figure, panel, heat);
        if (!panel.bars.empty()) text += barLines(figure, panel);
        if (!panel.curves.empty() || !panel.spots.empty()) text += pointLines(figure, panel);
    }
    return text;
}

}  // namespace kvscope
