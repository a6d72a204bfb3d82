#include "views/figure_frame.h"

#include <algorithm>

namespace kvscope {
namespace {

// In line heights: room for most presets, while a long typed format gives way to the plots.
constexpr int widestNameLines = 13;

int widest(const QList<QString>& texts, const Lettering& letters) {
    int width = 0;
    for (const QString& text : texts) width = std::max(width, letters.width(text) + 1);
    return width;
}

// Each of these cuts a strip off the area and returns it.
QRect takeTop(QRect& area, int height) {
    area.setTop(area.top() + height);
    return {area.left(), area.top() - height, area.width(), height};
}

QRect takeBottom(QRect& area, int height) {
    area.setBottom(area.bottom() - height);
    return {area.left(), area.bottom() + 1, area.width(), height};
}

QRect takeLeft(QRect& area, int width) {
    area.setLeft(area.left() + width);
    return {area.left() - width, area.top(), width, area.height()};
}

QRect takeRight(QRect& area, int width) {
    area.setRight(area.right() - width);
    return {area.right() + 1, area.top(), width, area.height()};
}

// At the bottom of the area, in a third of its height. Long names are cut short before any key is left out.
std::vector<QRect> takeLegend(QRect& area, const std::vector<Key>& keys, const Lettering& letters) {
    constexpr int mostColumns = 4;
    std::vector<QRect> places;
    for (int columns = 1; columns <= mostColumns && places.size() < keys.size(); ++columns) {
        const int widestKey = (area.width() + letters.height()) / columns - letters.height();
        places = flowKeys(keys, {area.width(), area.height() / 3}, widestKey, letters);
    }
    if (places.empty()) return places;
    const QRect strip = takeBottom(area, places.back().bottom() + 5);
    for (QRect& place : places) place.translate(strip.left(), strip.top() + 4);
    return places;
}

// The number of columns that gives the largest panels of a pleasant shape.
int columnsFor(int panels, QSize room) {
    const auto sizeWith = [&](int columns) {
        const int rows = (panels + columns - 1) / columns;
        return std::min(room.width() / (1.2 * columns), static_cast<double>(room.height()) / rows);
    };
    int best = 1;
    for (int columns = 2; columns <= panels; ++columns) {
        if (sizeWith(columns) > sizeWith(best)) best = columns;
    }
    return best;
}

Ticks partTicks(const Figure& figure, int plotHeight, int line) {
    Ticks ticks;
    const int rows = static_cast<int>(figure.rows.size());
    const double partSize = 2 * rowReach / std::max(figure.partsPerRow, 1);
    if (figure.partsPerRow == 0 || partSize * plotHeight / rows < 0.8 * line) return ticks;
    for (int row = 0; row < rows; ++row) {
        for (int part = 0; part < figure.partsPerRow; ++part) {
            ticks[row - rowReach + (part + 0.5) * partSize] = QString::number(part);
        }
    }
    return ticks;
}

// A label that would reach further than `overhang` past an end is left out, or it would meet the next panel's.
Ticks xTicksOf(const PlotAxis& axis, int width, int overhang, const Lettering& letters) {
    const int labelWidth = widest(ticksOf(axis, width / (3.0 * letters.height())).values(), letters);
    Ticks ticks = ticksOf(axis, width / (labelWidth + 1.5 * letters.height()));
    for (const auto& [value, label] : ticks.asKeyValueRange()) {
        const double share = shareAlong(axis, value);
        if (letters.width(label) / 2.0 > std::min(share, 1 - share) * width + overhang) label.clear();
    }
    return ticks;
}

void takeYAxis(QRect& area, FigureFrame& frame, const Figure& figure, int plotHeight, const Lettering& letters) {
    const int line = letters.height();
    frame.y = figure.y;
    if (!figure.y.label.isEmpty()) frame.yLabel = takeLeft(area, line + 4);
    if (figure.rows.empty()) {
        frame.yTicks = ticksOf(figure.y, plotHeight / (line * (figure.y.spacing == Spacing::Logarithmic ? 1.5 : 2.2)));
    } else {
        QList<QString> names;
        for (const Key& row : figure.rows) names << row.name;
        const int wanted = widest(names, letters) + keySampleWidth(letters) + 8;
        frame.rowNames = takeLeft(area, std::min({wanted, area.width() / 3, widestNameLines * line}));
        frame.y.range = rangeOfItems(static_cast<int>(figure.rows.size()));
        frame.yTicks = partTicks(figure, plotHeight, line);
    }
    takeLeft(area, widest(frame.yTicks.values(), letters) + tickGap);
}

void takeColourBar(QRect& area, FigureFrame& frame, const PlotAxis& colours, int headingHeight,
                   const Lettering& letters) {
    frame.colourTicks = ticksOf(colours, area.height() / (2.0 * letters.height()));
    frame.colourLabel = takeRight(area, letters.height() + 2);
    frame.colourBar = takeRight(area, colourBarWidth + tickGap + widest(frame.colourTicks.values(), letters));
    takeTop(frame.colourBar, headingHeight);
}

int headingHeightOf(const Figure& figure, int line) {
    const auto any = [&](auto has) { return std::ranges::any_of(figure.panels, has); };
    return 4 + (any([](const Panel& panel) { return !panel.heading.name.isEmpty(); }) ? line : 0) +
           (any([](const Panel& panel) { return !panel.subheading.isEmpty(); }) ? line : 0);
}

}  // namespace

int keySampleWidth(const Lettering& letters) {
    return letters.height() + 4;
}

std::vector<QRect> flowKeys(const std::vector<Key>& keys, QSize room, int widestKey, const Lettering& letters) {
    std::vector<QRect> places;
    QPoint next;
    for (const Key& key : keys) {
        const int width = std::min(widestKey, keySampleWidth(letters) + widest({key.name}, letters));
        if (next.x() + width > room.width()) next = {0, next.y() + letters.height()};
        if (next.y() > room.height()) break;
        places.emplace_back(next, QSize(width, letters.height()));
        next.rx() += width + letters.height();
    }
    return places;
}

QSize leastSizeOf(const Figure& figure, const Lettering& letters) {
    constexpr int panelLines = 5;
    constexpr int usualColumns = 5;
    const int line = letters.height();
    const int captionLines = 5 + static_cast<int>(!figure.legend.empty());
    const int panelRows = figure.wraps ? (static_cast<int>(figure.panels.size()) + usualColumns - 1) / usualColumns : 0;
    const int lines = std::max({7, static_cast<int>(figure.rows.size()), panelRows * panelLines});
    const int labelLength = widest({figure.y.label, figure.colours.value_or(PlotAxis{}).label}, letters);
    return {(figure.rows.empty() && !figure.wraps ? 16 : 22) * line,
            captionLines * line + std::max(lines * line, labelLength)};
}

FigureFrame frameOf(const Figure& figure, QSize size, const QFont& font) {
    const Lettering& letters = Lettering::of(font);
    const int line = letters.height();
    QRect area = QRect(QPoint(), size).adjusted(8, 6, -8, -4);
    FigureFrame frame;
    // The corner is the menu button's.
    frame.title = takeTop(area, line + 6).adjusted(0, 0, -line, 0);
    frame.body = area;
    if (figure.panels.empty()) return frame;

    frame.legend = takeLegend(area, figure.legend, letters);
    const QRect xLabels = takeBottom(area, line);
    takeBottom(area, line + tickGap);
    const int count = static_cast<int>(figure.panels.size());
    const int columns = figure.wraps ? columnsFor(count, area.size()) : count;
    const int rows = (count + columns - 1) / columns;
    const int headingHeight = headingHeightOf(figure, line);
    const int rowGap = 6;
    const int plotHeight = std::max((area.height() + rowGap) / rows - rowGap - headingHeight, 1);
    takeYAxis(area, frame, figure, plotHeight, letters);
    if (figure.colours) takeColourBar(area, frame, *figure.colours, headingHeight, letters);

    const auto notesWidth = [&](const Panel& panel) {
        return panel.rowNotes.isEmpty() ? 0
                                        : std::min(widest(panel.rowNotes, letters) + 6, area.width() / columns * 2 / 3);
    };
    int sharedWidth = area.width();
    for (int column = 0; column < columns; ++column) sharedWidth -= notesWidth(figure.panels[column]) + line;
    const int plotWidth = std::max(sharedWidth / columns, 1);

    QRect strip;
    for (int index = 0; index < count; ++index) {
        const Panel& panel = figure.panels[index];
        PanelFrame& placed = frame.panels.emplace_back();
        placed.labelsY = index % columns == 0;
        placed.labelsX = index + columns >= count;
        if (placed.labelsY) strip = takeTop(area, headingHeight + plotHeight + rowGap).adjusted(0, 0, 0, -rowGap);
        placed.plot = takeLeft(strip, plotWidth + notesWidth(panel));
        takeLeft(strip, line);
        placed.heading = takeTop(placed.plot, headingHeight);
        // The label lies under the plot's middle, and may reach under the notes.
        const int labelWidth =
            std::clamp(widest({panel.x.label}, letters), plotWidth, std::max(plotWidth, placed.plot.width()));
        if (!figure.wraps) frame.xLabels.emplace_back(placed.plot.left(), xLabels.top(), labelWidth, line);
        placed.rowNotes = takeRight(placed.plot, notesWidth(panel));
        placed.xTicks = xTicksOf(panel.x, plotWidth, count == 1 ? line + 6 : line / 2 - 1, letters);
        placed.spotNames = placeSpotNames(panel, frame.y, placed.plot, letters);
    }
    if (figure.wraps) frame.xLabels.emplace_back(area.left(), xLabels.top(), area.width() - line, line);
    return frame;
}

}  // namespace kvscope
