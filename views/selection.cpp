#include "views/selection.h"

#include <algorithm>

namespace kvscope {

namespace {

bool continues(const RunSnapshot& later, const RunSnapshot& earlier) {
    const auto& end = earlier.results.end;
    return later.start.model == earlier.start.model && later.start.ctx == earlier.start.ctx &&
           std::ranges::starts_with(later.lanes, earlier.lanes, {}, &LaneSummary::name, &LaneSummary::name) &&
           (!end || (later.results.end && later.results.end->seconds == end->seconds));
}

}  // namespace

Selection::Selection() {
    m_worker.setMaxThreadCount(1);
}

void Selection::setRun(Run run) {
    const bool sameRun = run && m_run && continues(*run, *m_run);
    const bool sameLanes = sameRun && run->laneCount() == m_run->laneCount();
    m_run = std::move(run);
    if (m_run && !sameLanes) m_swatches.assign(m_run->start.lanes);
    m_placeChosen &= sameRun;
    const Place before = std::exchange(m_place, withinRun(m_placeChosen || !m_run ? m_place : m_run->focus()));
    // A lane's number means nothing in another run.
    if (!sameRun && !m_baseline.run) m_baseline = {};
    compareWithBaseline(!sameRun);
    emit runChanged();
    if (m_place != before) emit placeChanged();
}

void Selection::select(const Place& place) {
    const Place before = std::exchange(m_place, withinRun(place));
    if (m_place == before) return;
    m_placeChosen = true;
    emit placeChanged();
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
    const std::vector<int>& cached = m_run->cachedLayers;
    const ptrdiff_t from = std::ranges::find(cached, m_place.layer) - cached.begin();
    const int layer = cached[std::clamp<ptrdiff_t>(from + layers, 0, std::ssize(cached) - 1)];
    select({m_place.lane + lanes, layer, m_place.head + heads, m_place.side, static_cast<int>(token / start.ctx),
            static_cast<int>(token % start.ctx), m_place.channel});
}

void Selection::setBaseline(Baseline baseline) {
    if (const Run& holder = baseline.run ? baseline.run : m_run) {
        baseline.lane = std::clamp(baseline.lane, baseline.run ? Baseline::sameFormat : 0, holder->laneCount() - 1);
    }
    if (std::exchange(m_baseline, baseline) == baseline) return;
    compareWithBaseline(true);
    emit baselineChanged();
}

void Selection::compareWithBaseline(bool anew) {
    m_worker.clear();
    if (anew) {
        ++m_comparison;
        m_differences.clear();
    }
    if (!m_run) return;
    m_comparability = kvscope::comparability(m_run->results, (m_baseline.run ? m_baseline.run : m_run)->results);
    if (m_baseline.isReference()) return;
    m_worker.start([this, run = m_run, baseline = m_baseline, comparison = m_comparison] {
        QMetaObject::invokeMethod(this, [this, comparison, differences = klDifferences(*run, baseline)] {
            if (comparison != m_comparison) return;
            m_differences = differences;
            emit differencesChanged();
        });
    });
}

void Selection::setBaselineRun(Run run, const QString& name) {
    setBaseline({std::move(run), name, Baseline::sameFormat});
}

void Selection::reveal(const QString& view, const Place& place) {
    select(place);
    m_placeChosen = true;
    emit viewWanted(view);
}

Place Selection::withinRun(Place place) const {
    if (!m_run) return place;
    place.lane = std::clamp(place.lane, 0, m_run->laneCount() - 1);
    place.layer = m_run->cachedLayerFor(std::clamp(place.layer, 0, m_run->layerCount() - 1));
    place.head = std::clamp(place.head, 0, m_run->start.layers[place.layer].kvHeads - 1);
    place.window = std::clamp(place.window, 0, std::max(m_run->start.windows - 1, 0));
    place.position = std::clamp(place.position, 0, m_run->start.ctx - 1);
    place.channel = std::clamp(place.channel, 0, m_run->start.layers[place.layer].headDim - 1);
    return place;
}

}  // namespace kvscope
