#include "views/lane_strip.h"

#include <QMouseEvent>
#include <QPainter>
#include <ranges>

#include "views/figure_frame.h"

namespace kvscope {

LaneStrip::LaneStrip(Selection& selection) : m_selection(selection) {
    setObjectName("laneStrip");
    setCursor(Qt::PointingHandCursor);
    setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Fixed);
}

void LaneStrip::setScene(const Scene& scene) {
    m_keys.clear();
    for (int lane = 0; lane < scene.run->laneCount(); ++lane) {
        m_keys.push_back(scene.laneLineKey(lane));
        if (scene.run->failed(lane)) m_keys.back().name += " (failed)";
    }
    flow();
}

void LaneStrip::flow() {
    const int line = fontMetrics().height();
    m_places = flowKeys(m_keys, {width() - 4, 3 * line}, 16 * line, Lettering::of(font()));
    for (QRect& place : m_places) place.translate(2, 0);
    setFixedHeight(m_places.empty() ? line : m_places.back().bottom() + 1);
    update();
}

void LaneStrip::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(this);
    for (const auto [place, key] : std::views::zip(m_places, m_keys)) paintKey(painter, place, key, font(), palette());
}

void LaneStrip::resizeEvent(QResizeEvent* /*event*/) {
    flow();
}

void LaneStrip::mousePressEvent(QMouseEvent* event) {
    const auto hit = std::ranges::find_if(m_places, [&](const QRect& place) { return place.contains(event->pos()); });
    if (hit != m_places.end()) m_selection.selectLane(static_cast<int>(hit - m_places.begin()));
}

}  // namespace kvscope
