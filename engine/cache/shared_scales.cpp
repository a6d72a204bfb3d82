#include "engine/cache/shared_scales.h"

#include <algorithm>

#include "engine/support/input_error.h"

namespace kvscope {
namespace {

// As torch takes a maximum: NaN wins.
float peakOf(float left, float right) {
    return std::isnan(right) ? right : std::max(left, right);
}

// One peak for each head, or the same for all.
std::vector<float> reducePeaks(std::span<const float> byRow, int heads, bool perHead) {
    std::vector<float> peaks(heads);
    for (size_t index = 0; index < byRow.size(); ++index) {
        float& peak = peaks[perHead ? index % heads : 0];
        peak = peakOf(peak, byRow[index]);
    }
    if (!perHead) std::ranges::fill(peaks, float{peaks.front()});
    return peaks;
}

bool isCalibrated(const HeadScale& rule, const std::vector<float>& peaks) {
    return rule.source == ScaleSource::Calibrated && !peaks.empty();
}

std::vector<float> startingScales(const HeadScale& rule, const GivenScales& all, const std::vector<float>& given,
                                  const std::vector<float>& peaks, int heads) {
    if (isCalibrated(rule, peaks)) {
        std::vector<float> scales = reducePeaks(peaks, heads, rule.perHead);
        for (float& scale : scales) scale = std::max(rule.floor, scale / rule.limit);
        return scales;
    }
    const bool loads =
        rule.source == ScaleSource::Checkpoint || (rule.source == ScaleSource::CheckpointTgi && all.readByTgi);
    if (loads && !all.fault.empty()) throw InputError("{}", all.fault);
    if (loads && std::ssize(given) == heads) return given;
    const float scale = loads && !given.empty() ? given.front() : rule.source == ScaleSource::Given ? rule.given : 1;
    std::vector scales(heads, scale);
    return scales;
}

}  // namespace

SharedScales::SharedScales(Backend& backend, Workspace& workspace, const CacheLayer& layer, float* room)
    : m_backend(backend), m_workspace(workspace), m_layer(layer) {
    const LayerFormat& format = layer.format;
    const int queryFloats = format.queries && format.queries->headScale.source != ScaleSource::None
                                ? sideCount * layer.shape.queryHeads
                                : 0;
    if (queryFloats > 0) m_queriesOnDevice = room;
    if (layer.headScaleCount() > queryFloats) m_sidesOnDevice = room + queryFloats;
    if (layer.centreCount() > 0) m_centreOnDevice = room + layer.headScaleCount();
}

void SharedScales::reset(const GivenScales& given) {
    const int heads = m_layer.shape.kvHeads;
    m_queriesFitted = m_centred = false;
    m_scales.clear();
    for (const Side side : {Keys, Values}) {
        const HeadScale& rule = m_layer.format.sides[side].headScale;
        const Side own = m_layer.shape.isLatent ? Keys : side;
        const auto scales = startingScales(rule, given, given.sides[own], given.peaks[own], heads);
        m_frozen[side] = isCalibrated(rule, given.peaks[side]);
        m_scales.insert(m_scales.end(), scales.begin(), scales.end());
    }
    m_callPeaks.assign(m_scales.size(), 0);
    if (m_sidesOnDevice != nullptr) set(m_scales);
    if (const auto& queries = m_layer.format.queries; queries && m_queriesOnDevice != nullptr) {
        setQueryScales(startingScales(queries->headScale, given, given.queries, given.queryPeaks, heads));
        m_queriesFitted = isCalibrated(queries->headScale, given.queryPeaks);
    }
}

bool SharedScales::clamps(Side side) const {
    return m_layer.format.sides[side].headScale.source == ScaleSource::CheckpointTgi &&
           m_scales[static_cast<size_t>(side) * m_layer.shape.kvHeads] != 1;
}

void SharedScales::centreOn(Rows keys) {
    if (m_centreOnDevice == nullptr || m_centred) return;
    m_backend.averageColumns(keys.slice(0, std::min(keys.count, centredTokens)), m_centreOnDevice);
    m_centred = true;
}

void SharedScales::fitQueries(Rows queries) {
    if (!m_queriesFitted) freezeQueries(fitTo(queries));
}

std::vector<float> SharedScales::fitTo(Rows queries) const {
    const auto& format = m_layer.format.queries;
    if (!format || !format->headScale.followsData() || queries.count == 0) return {};
    const HeadScale& rule = format->headScale;
    const int group = m_layer.shape.queryHeads / m_layer.shape.kvHeads;
    const std::vector<float> peaks =
        reducePeaks(peaksOf(queries, m_layer.shape.queryHeads), m_layer.shape.queryHeads, rule.perHead);
    std::vector<float> scales(m_layer.shape.kvHeads, rule.floor);
    for (size_t head = 0; head < peaks.size(); ++head) {
        scales[head / group] = peakOf(scales[head / group], peaks[head] / rule.limit);
    }
    return scales;
}

void SharedScales::freezeQueries(std::span<const float> scales) {
    if (scales.empty() || m_queriesFitted) return;
    setQueryScales(scales);
    m_queriesFitted = true;
}

bool SharedScales::follows(Side side) const {
    const HeadScale& rule = m_layer.format.sides[side].headScale;
    return rule.source == ScaleSource::RunningMax || (rule.followsData() && !m_frozen[side]);
}

std::array<std::vector<float>, sideCount> SharedScales::peaksOf(const TokenRows& rows) const {
    return {peaksOf(rows.sides[Keys], m_layer.shape.kvHeads), peaksOf(rows.sides[Values], m_layer.shape.kvHeads)};
}

std::vector<float> SharedScales::peaksOf(Rows rows, int heads) const {
    std::vector<float> peaks(static_cast<size_t>(rows.count) * heads);
    const size_t bytes = peaks.size() * sizeof(float);
    auto* onDevice = reinterpret_cast<float*>(m_workspace.bytes(Workspace::Use::Measures, bytes));
    m_backend.findPeaks(rows, heads, onDevice);
    m_backend.download(peaks.data(), onDevice, bytes);
    return peaks;
}

std::vector<float> SharedScales::see(const std::array<std::vector<float>, sideCount>& peaks, Range rows,
                                     bool endsCall) {
    if (rows.size() == 0 || !follow()) return {};
    const size_t heads = m_layer.shape.kvHeads;
    bool moved = false;
    for (const Side side : {Keys, Values}) {
        const HeadScale& rule = m_layer.format.sides[side].headScale;
        const bool runs = rule.source == ScaleSource::RunningMax;
        if (!follows(side)) continue;
        const auto seen = reducePeaks(std::span(peaks[side]).subspan(rows.begin * heads, rows.size() * heads),
                                      static_cast<int>(heads), rule.perHead);
        for (size_t head = 0; head < heads; ++head) {
            float& scale = m_scales[side * heads + head];
            float& peak = m_callPeaks[side * heads + head];
            peak = peakOf(runs ? scale * rule.limit : peak, seen[head]);
            const float next = peakOf(rule.floor, peak / rule.limit);
            moved = moved || (next != scale && !(std::isnan(next) && std::isnan(scale)));
            scale = next;
        }
    }
    if (endsCall) m_frozen.fill(true);
    return moved ? m_scales : std::vector<float>();
}

void SharedScales::set(std::span<const float> scales) const {
    if (!scales.empty()) m_backend.upload(m_sidesOnDevice, scales.data(), scales.size_bytes());
}

// Queries pass through the K side of a scratch page.
void SharedScales::setQueryScales(std::span<const float> byKvHead) const {
    std::vector<float> scales;
    for (const float scale : byKvHead) scales.insert(scales.end(), m_layer.shape.queryHeads / byKvHead.size(), scale);
    m_backend.upload(m_queriesOnDevice, scales.data(), scales.size() * sizeof(float));
}

}  // namespace kvscope
