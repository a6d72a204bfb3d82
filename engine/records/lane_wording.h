#pragma once

#include "engine/records/metrics.h"
#include "engine/records/summary.h"

// What the text report and the window both say about a lane.
namespace kvscope {

constexpr std::string_view quantizedNothingText = "quantized nothing";

// "layer 3, head 1, K"
std::string siteText(const Site& site);

// "1,234,567"
std::string countText(uint64_t count);

// "1,234 (0.0123%)", "0", or "-" if nothing was stored.
std::string faultText(const Fault& fault, const HeadStats& stats);

// The layers with a cache of their own.
int cachedLayerCount(const RunStart& start);
// As in "32 layers, 24 recurrent".
std::string layersText(const RunStart& start);
// As in "reads the cache of layer 13". Empty for a layer with a cache of its own.
std::string noCacheText(const LayerInfo& layer);

// Its engine's flag, and how its pages, layers and unquantized tokens set it apart. Empty for a plain format.
std::string traitsText(const LaneInfo& lane, const RunStart& start);

// Whether the run rounds as little as one can, so that advice to repeat it in f32 would be idle.
bool isExact(std::string_view compute, std::string_view reference);
bool isExact(const RunStart& start);

// Why a run ends when its reference fails, and the way out.
std::string failedReferenceText(const std::string& reference);

// A sentence on the heads whose K or V the model leaves all zero. Empty if there are none.
std::string zeroHeadsText(const RunResults& results);

// Sentences on a lane that failed, holds values that are not finite or quantized nothing. Empty for any other.
std::string warningText(const LaneSummary& lane, const RunStart& start);

}  // namespace kvscope
