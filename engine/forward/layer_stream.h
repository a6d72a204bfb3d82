#pragma once

#include <future>
#include <span>
#include <vector>

namespace kvscope {

// Where a layer's weights lie in the mapped checkpoint.
using MappedRuns = std::vector<std::span<const std::byte>>;

size_t bytesIn(const MappedRuns& runs);

// The weights of a model that may not fit its device. The first layers stay there, and each of the others comes for its
// turn, beside the one before it.
struct WeightSizes {
    size_t outsideLayers = 0;  // the embeddings and the head, which always stay
    std::vector<size_t> layers;

    size_t heldWith(int residentLayers) const;
    size_t least() const;
    // As many as the room allows, or if it is too small, what needs the least.
    int residentLayersIn(double roomBytes) const;
};

// Has the system read the next layer from its file while this one is at work.
class ReadAhead {
public:
    void begin(MappedRuns runs);

private:
    std::future<void> m_reading;
};

// Lets these pages be the first that the system drops. Otherwise a pass through all layers would push out each one just
// before its next turn.
void markSpent(const MappedRuns& runs);

}  // namespace kvscope
