#include "engine/forward/layer_stream.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <ranges>

namespace kvscope {
namespace {

// Only a hint, so a failure changes nothing.
void advise(const MappedRuns& runs, int advice) {
    const auto pageBytes = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
    for (const std::span<const std::byte> run : runs) {
        const size_t lead = reinterpret_cast<uintptr_t>(run.data()) % pageBytes;
        madvise(const_cast<std::byte*>(run.data()) - lead, lead + run.size(), advice);
    }
}

}  // namespace

size_t bytesIn(const MappedRuns& runs) {
    size_t bytes = 0;
    for (const std::span<const std::byte> run : runs) bytes += run.size();
    return bytes;
}

size_t WeightSizes::heldWith(int residentLayers) const {
    const auto passing = std::span(layers).subspan(residentLayers);
    const size_t inTurn = passing.empty() ? 0 : std::min<size_t>(2, passing.size()) * std::ranges::max(passing);
    return std::ranges::fold_left(std::span(layers).first(residentLayers), outsideLayers + inTurn, std::plus());
}

size_t WeightSizes::least() const {
    return heldWith(residentLayersIn(0));
}

int WeightSizes::residentLayersIn(double roomBytes) const {
    auto best = static_cast<int>(layers.size());
    for (int count = best - 1; count >= 0 && static_cast<double>(heldWith(best)) > roomBytes; --count) {
        if (heldWith(count) < heldWith(best)) best = count;
    }
    return best;
}

void ReadAhead::begin(MappedRuns runs) {
    if (m_reading.valid()) m_reading.get();
    m_reading = std::async(std::launch::async, [runs = std::move(runs)] { advise(runs, MADV_POPULATE_READ); });
}

void markSpent(const MappedRuns& runs) {
    advise(runs, MADV_COLD);
}

}  // namespace kvscope
