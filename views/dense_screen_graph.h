#pragma once

#include <qcustomplot.h>

namespace kvscope {

// A thin line gets one device pixel, which is too faint on a dense screen, and Qt strokes any wider one many times
// slower. So there the thin line is drawn thrice, a little apart.
class DenseScreenGraph : public QCPGraph {
public:
    DenseScreenGraph(QCPAxis* x, QCPAxis* y, double pixelRatio) : QCPGraph(x, y), m_pixelRatio(pixelRatio) {}

protected:
    void drawLinePlot(QCPPainter* painter, const QVector<QPointF>& lines) const override {
        QPen pen = painter->pen();
        const bool thin = pen.style() != Qt::NoPen && pen.widthF() == 1;
        if (m_pixelRatio == 1 || !thin || painter->modes().testFlag(QCPPainter::pmVectorized)) {
            return QCPGraph::drawLinePlot(painter, lines);
        }
        if (QList<qreal> dashes = pen.dashPattern(); !dashes.isEmpty()) {
            for (qreal& length : dashes) length *= m_pixelRatio;
            pen.setDashPattern(dashes);
        }
        for (const QPointF offset : {QPointF(0, -0.3), QPointF(-0.26, 0.15), QPointF(0.26, 0.15)}) {
            painter->save();
            painter->translate(offset);
            painter->setPen(pen);
            QCPGraph::drawLinePlot(painter, lines);
            painter->restore();
        }
    }

private:
    double m_pixelRatio;
};

}  // namespace kvscope
