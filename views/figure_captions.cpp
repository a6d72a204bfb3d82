#include <QPainter>

#include "views/figure_frame.h"
#include "views/style.h"

namespace kvscope {
namespace {

class CaptionPainter {
public:
    CaptionPainter(QPainter& painter, const QFont& font, const QPalette& palette)
        : m_painter(painter), m_font(font), m_letters(Lettering::of(font)), m_palette(palette) {}

    void text(const QRect& place, const QString& text, Qt::Alignment alignment, double strength = 1,
              Qt::TextElideMode elision = Qt::ElideRight) {
        m_painter.setPen(inkColour(m_palette, strength));
        m_letters.draw(m_painter, place, text, alignment, elision);
    }

    void title(const QRect& place, const QString& title) {
        QFont bold = m_font;
        bold.setBold(true);
        m_painter.setPen(inkColour(m_palette, 1));
        Lettering::of(bold).draw(m_painter, place, title, Qt::AlignLeft, Qt::ElideRight);
    }

    // On a ground of its own, since lines pass behind it.
    void spotName(const QRect& place, const Spot& spot) {
        QColor ground = m_palette.color(QPalette::Base);
        ground.setAlpha(200);
        m_painter.fillRect(place.adjusted(0, 2, 0, -2), ground);
        text(place, spot.name, Qt::AlignLeft, 1, Qt::ElideMiddle);
    }

    void ticks(const Figure& figure, const FigureFrame& frame, const PlotAxis& x, const PanelFrame& placed) {
        const QRect& plot = placed.plot;
        const int line = m_letters.height();
        for (const auto& [value, label] : placed.xTicks.asKeyValueRange()) {
            const int width = m_letters.width(label);
            const int left = plot.left() + qRound(shareAlong(x, value) * plot.width() - width / 2.0);
            if (placed.labelsX) text({left, plot.bottom() + tickGap - 1, width, line}, label, Qt::AlignLeft, mutedInk);
        }
        for (const auto& [value, label] : frame.yTicks.asKeyValueRange()) {
            const double share = shareAlong(frame.y, value);
            const int middle = plot.top() + qRound((figure.growsDownwards() ? share : 1 - share) * plot.height());
            const QRect place(0, middle - line / 2 - 1, plot.left() - tickGap + 1, line);
            if (placed.labelsY) text(place, label, Qt::AlignRight, mutedInk);
        }
    }

    void upright(const QRect& place, const QString& label) {
        m_painter.save();
        m_painter.translate(place.bottomLeft());
        m_painter.rotate(-90);
        text({0, 0, place.height(), place.width()}, label, Qt::AlignHCenter, mutedInk, Qt::ElideMiddle);
        m_painter.restore();
    }

    void message(const QRect& place, const QString& message) {
        m_painter.setFont(m_font);
        m_painter.setPen(inkColour(m_palette, mutedInk));
        m_painter.drawText(place.adjusted(8, 0, -8, 0), Qt::AlignCenter | Qt::TextWordWrap, message);
    }

    void key(QRect place, const Key& key) {
        if (key.selected) m_painter.fillRect(place.adjusted(-2, 1, 2, 0), selectionTint(m_palette));
        const int sampleWidth = keySampleWidth(m_letters);
        const int middle = place.center().y() + 1;
        m_painter.setPen(key.line);
        if (key.isLimit) {
            m_painter.fillRect(place.left() + sampleWidth / 2, place.top() + 2, limitWidth, place.height() - 4,
                               inkColour(m_palette, 1));
            place.setLeft(place.left() + sampleWidth);
        } else if (key.fill.style() != Qt::NoBrush) {
            const int side = sampleWidth / 2;
            m_painter.setBrush(key.fill);
            m_painter.drawRect(place.left() + 3, middle - side / 2, side, side);
            place.setLeft(place.left() + sampleWidth);
        } else if (key.line.style() != Qt::NoPen) {
            m_painter.drawLine(place.left(), middle, place.left() + sampleWidth - 4, middle);
            place.setLeft(place.left() + sampleWidth);
        }
        // Names of formats often differ only at their ends.
        text(place, key.name, Qt::AlignLeft, 1, Qt::ElideMiddle);
    }

private:
    QPainter& m_painter;
    QFont m_font;
    const Lettering& m_letters;
    QPalette m_palette;
};

}  // namespace

void paintKey(QPainter& painter, const QRect& place, const Key& key, const QFont& font, const QPalette& palette) {
    CaptionPainter(painter, font, palette).key(place, key);
}

void paintCaptions(QPainter& painter, const Figure& figure, const FigureFrame& frame, const QFont& font,
                   const QPalette& palette) {
    CaptionPainter paint(painter, font, palette);
    paint.title(frame.title, figure.title);
    if (figure.panels.empty()) return paint.message(frame.body, figure.message);

    const int line = Lettering::of(font).height();
    paint.upright(frame.yLabel, figure.y.label);
    if (figure.colours) paint.upright(frame.colourLabel, figure.colours->label);
    for (size_t i = 0; i < frame.legend.size(); ++i) paint.key(frame.legend[i], figure.legend[i]);
    for (size_t i = 0; i < frame.xLabels.size(); ++i) {
        paint.text(frame.xLabels[i], figure.panels[i].x.label, Qt::AlignHCenter, mutedInk);
    }

    const QRect firstPlot = frame.panels.front().plot;
    const int rows = static_cast<int>(figure.rows.size());
    const auto besideRow = [&](const QRect& column, int row) {
        const int middle = firstPlot.top() + qRound((row + 0.5) * firstPlot.height() / rows);
        return QRect(column.left() + 4, middle - line / 2, column.width() - 4, line);
    };
    for (int row = 0; row < rows; ++row) paint.key(besideRow(frame.rowNames, row), figure.rows[row]);

    for (size_t i = 0; i < figure.panels.size(); ++i) {
        const Panel& panel = figure.panels[i];
        const PanelFrame& placed = frame.panels[i];
        const QRect firstLine(placed.heading.topLeft(), QSize(placed.heading.width(), line));
        paint.ticks(figure, frame, panel.x, placed);
        paint.key(firstLine, panel.heading);
        paint.text(firstLine.translated(0, line), panel.subheading, Qt::AlignLeft, mutedInk);
        for (int row = 0; row < panel.rowNotes.size(); ++row) {
            paint.text(besideRow(placed.rowNotes, row), panel.rowNotes[row], Qt::AlignLeft);
        }
        for (size_t spot = 0; spot < placed.spotNames.size(); ++spot) {
            paint.spotName(placed.spotNames[spot], panel.spots[spot]);
        }
        for (const auto& [row, message] : panel.rowMessages.asKeyValueRange()) {
            paint.text(besideRow(placed.plot, row), message, Qt::AlignLeft, mutedInk);
        }
    }
}

}  // namespace kvscope
