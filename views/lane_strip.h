#pragma once

#include <QWidget>

#include "views/scene.h"

namespace kvscope {

// One legend for all the curves of a view. A click selects a format.
class LaneStrip : public QWidget {
public:
    explicit LaneStrip(Selection& selection);

    void setScene(const Scene& scene);

protected:
    void paintEvent(QPaintEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;

private:
    void flow();

    Selection& m_selection;
    std::vector<Key> m_keys;
    std::vector<QRect> m_places;
};

}  // namespace kvscope
