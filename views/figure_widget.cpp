#include "views/figure_widget.h"

#include <qcustomplot.h>

#include <QToolTip>

#include "views/figure_plot.h"
#include "views/style.h"

namespace kvscope {
namespace {

class Captions : public QCPLayerable {
public:
    Captions(QCustomPlot* plot, const Figure& figure, const FigureFrame& frame)
        : QCPLayerable(plot, "legend"), m_figure(figure), m_frame(frame) {}

protected:
    void applyDefaultAntialiasingHint(QCPPainter* painter) const override { painter->setAntialiasing(false); }

    void draw(QCPPainter* painter) override {
        paintCaptions(*painter, m_figure, m_frame, parentPlot()->font(), parentPlot()->palette());
    }

private:
    const Figure& m_figure;
    const FigureFrame& m_frame;
};

}  // namespace

FigureWidget::FigureWidget(const QString& name, QWidget* parent) : QWidget(parent), m_plot(new QCustomPlot(this)) {
    setObjectName(name);

    m_plot->setAutoAddPlottableToLegend(false);
    // The axes are made anew for each figure, so cached labels would never be used twice.
    m_plot->setPlottingHint(QCP::phCacheLabels, false);
    m_plot->setFocusPolicy(Qt::NoFocus);
    new Captions(m_plot, m_figure, m_frame);
    connect(m_plot, &QCustomPlot::mouseMove, this, [this](QMouseEvent* event) { hover(*event); });
    connect(m_plot, &QCustomPlot::mousePress, this, [this](QMouseEvent* event) { pick(*event); });
}

void FigureWidget::setFigure(Figure figure) {
    // First, because growing repaints at once, and the figure must then still match its frame.
    setMinimumSize(leastSizeOf(figure, fontMetrics()));
    m_figure = std::move(figure);
    setAccessibleName(m_figure.title);
    draw();
}

void FigureWidget::resizeEvent(QResizeEvent* /*event*/) {
    m_plot->resize(size());
    draw();
}

void FigureWidget::changeEvent(QEvent* event) {
    if (event->type() == QEvent::FontChange) draw();
}

void FigureWidget::draw() {
    m_frame = frameOf(m_figure, m_plot->size(), font());
    plotFigure(*m_plot, m_figure, m_frame);
    m_plot->replot(QCustomPlot::rpQueuedRefresh);
}

std::pair<const Panel*, QPointF> FigureWidget::panelAt(QPoint pixel) const {
    const QCPLayout* layout = qobject_cast<QCPLayout*>(m_plot->plotLayout()->elementAt(0));
    for (int index = 0; index < std::ssize(m_frame.panels); ++index) {
        if (!m_frame.panels[index].plot.contains(pixel)) continue;
        const auto* rect = qobject_cast<QCPAxisRect*>(layout->elementAt(index));
        return {&m_figure.panels[index], QPointF(rect->axis(QCPAxis::atBottom)->pixelToCoord(pixel.x()),
                                                 rect->axis(QCPAxis::atLeft)->pixelToCoord(pixel.y()))};
    }
    return {};
}

void FigureWidget::hover(const QMouseEvent& event) {
    const auto [panel, point] = panelAt(event.pos());
    const QString text = panel != nullptr && panel->describe ? panel->describe(point) : QString();
    QToolTip::showText(event.globalPosition().toPoint(), plainTooltip(text), m_plot);
    m_plot->setCursor(panel != nullptr && panel->pick ? Qt::PointingHandCursor : Qt::ArrowCursor);
}

void FigureWidget::pick(const QMouseEvent& event) {
    const auto [panel, point] = panelAt(event.pos());
    if (event.button() == Qt::LeftButton && panel != nullptr && panel->pick) panel->pick(point);
}

}  // namespace kvscope
