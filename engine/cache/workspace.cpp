#include "engine/cache/workspace.h"

#include <algorithm>
#include <numeric>

namespace kvscope {
namespace {

// Room grows by this much at least, so that a growing sequence seldom moves it.
constexpr double growth = 1.25;

}  // namespace

double Workspace::bytesFor(const CachePlan& plan) {
    const CacheDemand& demand = plan.demand;
    double most = 0;
    double kept = 0;  // for the layers that read a shared one
    size_t zeros = 0;
    for (const CacheLayer& layer : plan.shape.layers) {
        const LayerFormat& format = layer.format;
        const double kvBytes = 4.0 * layer.shape.kvHeads * layer.shape.headDim;
        const double queryBytes = 4.0 * layer.shape.queryHeads * layer.shape.headDim;
        const bool turns = format.queries || std::ranges::any_of(format.sides, [](const SideFormat& side) {
                               return side.centred || side.hadamard.size > 1;
                           });
        double bytes = turns ? demand.stepTokens * (2 * kvBytes + 3 * queryBytes) : 0;
        if (layer.rawIndex >= 0 || layer.shape.hasSinks) bytes += demand.stepTokens * 2 * queryBytes;
        if (layer.rawIndex >= 0 || format.expands)
            bytes += 2 * kvBytes * demand.longestSequence * (1.0 + demand.sequences);
        most = std::max(most, bytes);
        zeros = std::max(zeros, layer.shape.stateBytes());
        const auto moves = [](const SideFormat& side) { return side.headScale.followsData(); };
        if (layer.isShared && (layer.rawIndex >= 0 || std::ranges::any_of(format.sides, moves))) {
            kept += 1.0 * plan.codePages * static_cast<double>(layer.codes.pageBytes()) +
                    2 * kvBytes * (1.0 * plan.rawPages * rawPageTokens + demand.stepTokens);
        }
    }
    return growth * (most + static_cast<double>(zeros)) + kept;
}

size_t Workspace::heldBytes() const {
    return std::transform_reduce(m_rooms.begin(), m_rooms.end(), size_t{0}, std::plus(), std::mem_fn(&Room::bytes));
}

void Workspace::release() {
    for (Room& room : m_rooms) room = {};
}

std::byte* Workspace::grow(Room& room, size_t bytes) {
    if (bytes > room.bytes) {
        bytes = std::max(bytes, static_cast<size_t>(growth * static_cast<double>(room.bytes)));
        room = {};
        room = {m_backend.allocate(bytes), bytes};
    }
    return room.buffer.get();
}

std::byte* Workspace::bytes(Use use, size_t count) {
    return grow(m_rooms[static_cast<size_t>(use)], count);
}

Rows Workspace::rows(Use use, Scalar type, int count, int width) {
    return {bytes(use, static_cast<size_t>(count) * width * bytesOf(type)), type, count, width, width};
}

const int32_t* Workspace::list(List which, std::vector<int32_t> numbers) {
    NumberList& kept = m_lists[static_cast<size_t>(which)];
    if (!numbers.empty() && numbers != kept.numbers) {
        kept.numbers.clear();
        const size_t bytes = numbers.size() * sizeof(int32_t);
        m_backend.upload(grow(kept.room, bytes), numbers.data(), bytes);
        kept.numbers = std::move(numbers);
    }
    return reinterpret_cast<const int32_t*>(kept.room.buffer.get());
}

const int32_t* Workspace::consecutiveSlots(int count) {
    const NumberList& kept = m_lists[static_cast<size_t>(List::ScratchSlots)];
    if (count > std::ssize(kept.numbers)) {
        std::vector<int32_t> slots(static_cast<size_t>(growth * count));
        std::iota(slots.begin(), slots.end(), 0);
        list(List::ScratchSlots, std::move(slots));
    }
    return reinterpret_cast<const int32_t*>(kept.room.buffer.get());
}

}  // namespace kvscope
