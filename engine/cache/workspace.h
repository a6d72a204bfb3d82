#pragma once

#include <array>

#include "engine/cache/cache_plan.h"
#include "kernels/backend.h"

namespace kvscope {

// Scratch memory, which the caches of a pass share. What is asked for lasts until the same use is asked for again.
class Workspace {
public:
    enum class Use : uint8_t {
        TurnedKeys,
        TurnedValues,
        Queries,
        Floats,
        Regrouped,
        Pages,
        Sum,
        Part,
        SumWeights,
        PartWeights,
        Measures,
        Zeros,  // never written
        Count
    };
    enum class List : uint8_t { Slots, RawSlots, ScratchSlots, BlockTables, FirstVisible, LastVisible, Count };

    explicit Workspace(Backend& backend) : m_backend(backend) {}

    // An upper bound of what a cache asks for.
    static double bytesFor(const CachePlan& plan);

    std::byte* bytes(Use use, size_t count);
    Rows rows(Use use, Scalar type, int count, int width);
    // Layers and lanes mostly ask for the same numbers, which are then not sent again.
    const int32_t* list(List which, std::vector<int32_t> numbers);
    // The slots from 0 on.
    const int32_t* consecutiveSlots(int count);

    // Lists of numbers apart.
    size_t heldBytes() const;
    void release();

private:
    struct Room {
        Buffer buffer;
        size_t bytes = 0;
    };

    struct NumberList {
        Room room;
        std::vector<int32_t> numbers;
    };

    std::byte* grow(Room& room, size_t bytes);

    Backend& m_backend;
    std::array<Room, static_cast<size_t>(Use::Count)> m_rooms;
    std::array<NumberList, static_cast<size_t>(List::Count)> m_lists;
};

}  // namespace kvscope
