#pragma once

#include <QWidget>

#include "views/figure.h"
#include "views/figure_frame.h"

class QCustomPlot;

namespace kvscope {

// Draws a figure with QCustomPlot in the widget's palette, and hands hovers and clicks to its panels.
class FigureWidget : public QWidget {
public:
    explicit FigureWidget(const QString& name, QWidget* parent = nullptr);

    void setFigure(Figure figure);
    const Figure& figure() const { return m_figure; }

protected:
    void resizeEvent(QResizeEvent* event) override;
    void changeEvent(QEvent* event) override;

private:
    void draw();
    // The panel under a pixel, if any, and the pixel in the units of its axes.
    std::pair<const Panel*, QPointF> panelAt(QPoint pixel) const;
    void hover(const QMouseEvent& event);
    void pick(const QMouseEvent& event);

    QCustomPlot* m_plot;
    Figure m_figure;
    FigureFrame m_frame;
};

}  // namespace kvscope
