#include "tests/window/plotted.h"

#include <qcustomplot.h>

#include <QTest>
#include <QTextBrowser>
#include <QToolTip>

namespace kvscope::testing {
namespace {

QCustomPlot& plotIn(const QWidget& figure) {
    // Views redraw from the event loop.
    QTest::qWait(0);
    return *figure.findChild<QCustomPlot*>();
}

template <typename Plottable>
QList<Plottable*> plottables(const QWidget& figure) {
    QCustomPlot& plot = plotIn(figure);
    QList<Plottable*> found;
    for (int index = 0; index < plot.plottableCount(); ++index) {
        if (auto* plottable = qobject_cast<Plottable*>(plot.plottable(index))) found << plottable;
    }
    return found;
}

QPoint pixelOf(const QCustomPlot& plot, int panel, QPointF point) {
    const QCPAxisRect& rect = *plot.axisRect(panel);
    return {qRound(rect.axis(QCPAxis::atBottom)->coordToPixel(point.x())),
            qRound(rect.axis(QCPAxis::atLeft)->coordToPixel(point.y()))};
}

}  // namespace

QList<QList<double>> plottedBars(const QWidget& figure) {
    QList<QList<double>> rows;
    for (const QCPBars* bar : plottables<QCPBars>(figure)) {
        const int row = qRound(bar->dataMainKey(0));
        if (row >= rows.size()) rows.resize(row + 1);
        rows[row] << bar->dataMainValue(0);
    }
    return rows;
}

QList<QList<QPointF>> plottedCurves(const QWidget& figure) {
    QList<QList<QPointF>> curves;
    for (const QCPGraph* graph : plottables<QCPGraph>(figure)) {
        if (graph->pen().style() == Qt::NoPen || graph->lineStyle() == QCPGraph::lsNone) continue;
        QList<QPointF>& points = curves.emplace_back();
        for (const QCPGraphData& point : *graph->data()) points.emplace_back(point.key, point.value);
    }
    return curves;
}

QList<QList<QList<double>>> plottedMaps(const QWidget& figure) {
    QList<QList<QList<double>>> maps;
    for (const QCPColorMap* map : plottables<QCPColorMap>(figure)) {
        QList<QList<double>>& columns = maps.emplace_back(map->data()->keySize());
        for (int column = 0; column < columns.size(); ++column) {
            for (int row = 0; row < map->data()->valueSize(); ++row) columns[column] << map->data()->cell(column, row);
        }
    }
    return maps;
}

QList<QPointF> plottedSpots(const QWidget& figure) {
    QList<QPointF> spots;
    for (const QCPGraph* graph : plottables<QCPGraph>(figure)) {
        if (graph->lineStyle() == QCPGraph::lsNone) spots.emplace_back(graph->dataMainKey(0), graph->dataMainValue(0));
    }
    return spots;
}

QList<std::pair<double, double>> plottedBands(const QWidget& figure) {
    QList<std::pair<double, double>> bands;
    for (const QCPGraph* graph : plottables<QCPGraph>(figure)) {
        if (graph->channelFillGraph() == nullptr) continue;
        bands.emplace_back(graph->dataMainKey(0), graph->dataMainKey(graph->dataCount() - 1));
    }
    return bands;
}

QList<double> plottedMarks(const QWidget& figure) {
    const QCustomPlot& plot = plotIn(figure);
    QList<double> marks;
    for (int index = 0; index < plot.itemCount(); ++index) {
        if (const auto* line = qobject_cast<QCPItemLine*>(plot.item(index))) marks << line->start->key();
    }
    return marks;
}

void clickAt(const QWidget& figure, int panel, QPointF point) {
    QCustomPlot& plot = plotIn(figure);
    QTest::mouseClick(&plot, Qt::LeftButton, {}, pixelOf(plot, panel, point));
}

QString hoverAt(const QWidget& figure, int panel, QPointF point) {
    QCustomPlot& plot = plotIn(figure);
    QTest::mouseMove(plot.window()->windowHandle(), plot.mapTo(plot.window(), pixelOf(plot, panel, point)));
    return QToolTip::text();
}

void clickLink(QWidget& browser, const QString& text) {
    auto& page = dynamic_cast<QTextBrowser&>(browser);
    QTextCursor found = page.document()->find(text);
    while (!found.isNull() && !found.charFormat().isAnchor()) found = page.document()->find(text, found);
    QVERIFY2(!found.isNull(), qPrintable(page.toPlainText()));
    found.setPosition(found.selectionStart() + 1);
    page.setTextCursor(found);
    QTest::mouseClick(page.viewport(), Qt::LeftButton, {}, page.cursorRect().center());
    QTest::qWait(0);
}

}  // namespace kvscope::testing
