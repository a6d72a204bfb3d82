#include "views/selection.h"

#include <algorithm>

namespace kvscope {

void Selection::setRun(Run run) {
    m_run = std::move(run);
    const Place before = std::exchange(m_place, withinRun(m_place));
    emit runChanged();
    if (m_place != before) emit placeChanged();
}

void Selection::select(const Place& place) {
    const Place before = std::exchange(m_place, withinRun(place));
    if (m_place != before) emit placeChanged();
}

void Selection::selectLane(int lane) {
    Place place = m_place;
    place.lane = lane;
    select(place);
}

Place Selection::withinRun(Place place) const {
    if (!m_run) return place;
    place.lane = std::clamp(place.lane, 0, m_run->laneCount() - 1);
    place.layer = std::clamp(place.layer, 0, m_run->layerCount() - 1);
    place.head = std::clamp(place.head, 0, m_run->start.layers[place.layer].kvHeads - 1);
    return place;
}

}  // namespace kvscope
