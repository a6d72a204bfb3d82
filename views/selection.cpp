#include "views/selection.h"

#include <algorithm>

namespace kvscope {

void Selection::setRun(Run run) {
    m_run = std::move(run);
    const Place before = std::exchange(m_place, withinRun(m_place));
    if (m_run && !m_baseline.run && m_baseline.lane >= m_run->laneCount()) setBaseline({});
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

void Selection::step(int lanes, int layers, int heads, int positions) {
    if (!m_run) return;
    const RunStart& start = m_run->start;
    const int64_t last = int64_t{start.windows} * start.ctx - 1;
    const int64_t token =
        std::clamp<int64_t>(int64_t{m_place.window} * start.ctx + m_place.position + positions, 0, last);
    select({m_place.lane + lanes, m_place.layer + layers, m_place.head + heads, m_place.side,
            static_cast<int>(token / start.ctx), static_cast<int>(token % start.ctx)});
}

void Selection::setBaseline(Baseline baseline) {
    if (const Run& holder = baseline.run ? baseline.run : m_run) {
        baseline.lane = std::clamp(baseline.lane, baseline.run ? Baseline::sameFormat : 0, holder->laneCount() - 1);
    }
    if (std::exchange(m_baseline, baseline) != baseline) emit baselineChanged();
}

void Selection::setBaselineRun(Run run, const QString& name) {
    setBaseline({std::move(run), name, Baseline::sameFormat});
}

void Selection::reveal(const QString& view, const Place& place) {
    select(place);
    emit viewWanted(view);
}

Place Selection::withinRun(Place place) const {
    if (!m_run) return place;
    place.lane = std::clamp(place.lane, 0, m_run->laneCount() - 1);
    place.layer = std::clamp(place.layer, 0, m_run->layerCount() - 1);
    place.head = std::clamp(place.head, 0, m_run->start.layers[place.layer].kvHeads - 1);
    place.window = std::clamp(place.window, 0, std::max(m_run->start.windows - 1, 0));
    place.position = std::clamp(place.position, 0, m_run->start.ctx - 1);
    return place;
}

}  // namespace kvscope
