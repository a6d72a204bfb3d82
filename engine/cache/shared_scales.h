#pragma once

#include "engine/cache/cache_plan.h"
#include "engine/cache/schedule.h"
#include "engine/cache/workspace.h"
#include "engine/checkpoint/given_scales.h"

namespace kvscope {

// What all tokens and sequences of one layer share: the scales of its heads, and the centre of its keys.
class SharedScales {
public:
    // `room` is in the back end's memory, with the layer's headScaleCount() + centreCount() floats.
    SharedScales(Backend& backend, Workspace& workspace, const CacheLayer& layer, float* room);

    // Forgets what came from tokens.
    void reset(const GivenScales& given);

    // Each is in the back end's memory, or null if the layer has none.
    const float* ofSides() const { return m_sidesOnDevice; }
    const float* ofQueries() const { return m_queriesOnDevice; }
    const float* centre() const { return m_centreOnDevice; }
    std::span<float> roomOfSides() const { return {m_sidesOnDevice, m_sidesOnDevice == nullptr ? 0 : m_scales.size()}; }

    // As TGI does with a scale other than 1, whatever the quantizer says.
    bool clamps(Side side) const;

    // These two take the first rows that they are shown, and pass over later ones.
    void centreOn(Rows keys);
    void fitQueries(Rows queries);
    // The two halves of fitQueries. The scales are by KV head, and none unless they follow the data.
    std::vector<float> fitTo(Rows queries) const;
    void freezeQueries(std::span<const float> scales);

    // Whether tokens can still move the scales of K or V.
    bool follow() const { return follows(Keys) || follows(Values); }
    // The peaks of the rows, [side][row][head]. Waits for the device.
    std::array<std::vector<float>, sideCount> peaksOf(const TokenRows& rows) const;
    // Takes in some rows of a call. Returns the scales if they moved; they take effect only through set().
    std::vector<float> see(const std::array<std::vector<float>, sideCount>& peaks, Range rows, bool endsCall);
    void set(std::span<const float> scales) const;

private:
    bool follows(Side side) const;
    std::vector<float> peaksOf(Rows rows, int heads) const;
    void setQueryScales(std::span<const float> byKvHead) const;

    Backend& m_backend;
    Workspace& m_workspace;
    const CacheLayer& m_layer;
    float* m_sidesOnDevice = nullptr;
    float* m_queriesOnDevice = nullptr;
    float* m_centreOnDevice = nullptr;
    std::vector<float> m_scales;     // [side][head], with all that see() has taken in
    std::vector<float> m_callPeaks;  // likewise, of the first call so far
    std::array<bool, sideCount> m_frozen{};
    bool m_queriesFitted = false;
    bool m_centred = false;
};

}  // namespace kvscope
