#pragma once

#include <functional>

#include "engine/cache/paged_cache.h"
#include "engine/format/axes.h"

// When a sequence's tokens become codes, and which of them each query reads raw.
//
// An engine decides this call by call. Here a step of many calls is cut into few epochs: codes that are only added are
// written ahead, so only a rewrite or a new scale has to wait for the queries before it.
namespace kvscope {

// The part of a call that lies in a step.
struct Piece {
    Range tokens;
    int callBegin = 0;
    bool isPrompt = false;
    bool endsCall = true;
    bool storesPrefix = false;
    bool fetchesPrefix = false;  // after that
};

// `callBegin` is where the call under way began, or tokens.begin. After the prompt, a call ends with each block.
std::vector<Piece> cutIntoCalls(Range tokens, int callBegin, int promptEnd, bool reusesPrompt, int promptChunk,
                                int block = 1);

// How far one side of one layer is quantized.
struct Coded {
    int tokens = 0;
    int extent = 0;    // Grouping::Strided: the tokens that were quantized together, which a trim does not change
    int restored = 0;  // first tokens that were codes once, and are raw again
};

using CodedSides = std::array<Coded, sideCount>;

struct Write {
    Range tokens;
    int codedBefore = 0;    // tokens below this are quantized again
    bool restores = false;  // then all codes become raw tokens again

    bool operator==(const Write&) const = default;
};

// Its writes come first.
struct Epoch {
    std::vector<float> headScales;  // [side][head]; empty if they stay
    std::array<Write, sideCount> writes;
    Range queries;
};

// The cache between two calls.
struct CallStart {
    int position = 0;
    size_t epoch = 0;  // the last whose writes have been made
    std::array<int, sideCount> firstRaw{};
};

struct Schedule {
    std::vector<Epoch> epochs;
    std::vector<std::array<int, sideCount>> firstRaw;  // for the query at each of the step's tokens
    std::vector<CallStart> starts;                     // of each piece, if they were asked for
};

// Gives the new head scales if the piece moves them, and otherwise nothing.
using ScaleWatch = std::function<std::vector<float>(const Piece&)>;

Schedule scheduleLayer(const LayerFormat& format, std::span<const Piece> pieces, const CodedSides& coded,
                       const ScaleWatch& watch, bool keepsStarts = false);

// Whether a query of the pieces, which start a sequence, sees a token of that side that is or was quantized.
bool readsQuantized(std::span<const Piece> pieces, const LayerFormat& format, Side side, int window);

// What the pieces write in all.
Range writtenBy(std::span<const Piece> pieces, const LayerFormat& format, Side side, int coded);

}  // namespace kvscope
