#pragma once

#include "engine/jobs/window_walk.h"
#include "engine/records/worker_request.h"

namespace kvscope {

// The format in those layers and sides for which `takes` holds, and `rest` in the others and where it skips. Q goes
// with K.
Format partOf(const Format& format, const Format& rest, std::span<const LayerDescription> layers,
              const std::function<bool(int, Side)>& takes);
Format sideOf(const Format& format, const Format& rest, std::span<const LayerDescription> layers, Side side);

// Without `byLayer`, its layers stay empty. Its lane is left at 0.
Attribution attribute(const LoadedModel& loaded, const Format& format, WindowSpan windows, bool byLayer = true);

// Sends an Attribution for each lane. Throws InputError or Stopped.
void followUp(const AttributionRequest& request, Job& job);

}  // namespace kvscope
