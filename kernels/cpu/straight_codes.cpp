#include "kernels/cpu/straight_codes.h"

#include <array>

#include "kernels/weight_values.h"

namespace kvscope::cpu {
namespace {

constexpr int nibblesInWord = 8;

// Cell `line` of each row comes from that line of the codes.
template <typename Cell>
WeightPlane transposeCells(const PackedWeights& weights, WeightPlane plane, Scratch& scratch) {
    constexpr int linesAtOnce = 8;
    const WeightPlane& codes = weights.codes;
    const size_t step = codes.lineBytes / sizeof(Cell);
    auto* cells = scratch.take<Cell>(static_cast<size_t>(weights.rows) * codes.lines);
    for (int first = 0; first < codes.lines; first += linesAtOnce) {
        const int count = lesser(linesAtOnce, codes.lines - first);
        for (int row = 0; row < weights.rows; ++row) {
            const Cell* from = reinterpret_cast<const Cell*>(codes.data) + first * step + weights.storedRow(row);
            Cell* to = cells + static_cast<size_t>(row) * codes.lines + first;
            for (int line = 0; line < count; ++line) to[line] = from[line * step];
        }
    }
    plane.data = reinterpret_cast<std::byte*>(cells);
    plane.lineBytes = codes.lines * sizeof(Cell);
    return plane;
}

// Nibble j of word i changes places with nibble i of word j.
void transposeNibbles(std::array<uint32_t, nibblesInWord>& words) {
    KV_UNROLL
    for (int distance = 4; distance > 0; distance /= 2) {
        const uint32_t low = distance == 4 ? 0x0000ffffU : distance == 2 ? 0x00ff00ffU : 0x0f0f0f0fU;
        KV_UNROLL
        for (int index = 0; index < nibblesInWord; ++index) {
            if ((index & distance) != 0) continue;
            const uint32_t difference = (words[index] >> 4 * distance ^ words[index + distance]) & low;
            words[index] ^= difference << 4 * distance;
            words[index + distance] ^= difference;
        }
    }
}

WeightPlane transposeAwq(const PackedWeights& weights, WeightPlane plane, Scratch& scratch) {
    const WeightPlane& codes = weights.codes;
    const size_t step = codes.lineBytes / sizeof(uint32_t);
    const int rowWords = divideUp(codes.lines, nibblesInWord);
    auto* straight = scratch.take<uint32_t>(static_cast<size_t>(weights.rows) * rowWords);
    auto* places = scratch.take<uint32_t>(weights.rows);
    for (int row = 0; row < weights.rows; ++row) places[row] = awqPlaceOf(weights.storedRow(row));
    for (int word = 0; word < rowWords; ++word) {
        std::array<const uint32_t*, nibblesInWord> lines{};
        for (int index = 0; index < nibblesInWord; ++index) {
            const int line = lesser(word * nibblesInWord + index, codes.lines - 1);
            lines[index] = reinterpret_cast<const uint32_t*>(codes.data) + line * step;
        }
        for (int row = 0; row < weights.rows;) {
            const uint32_t source = places[row] / nibblesInWord;
            std::array<uint32_t, nibblesInWord> square{};
            for (int index = 0; index < nibblesInWord; ++index) square[index] = lines[index][source];
            transposeNibbles(square);
            for (; row < weights.rows && places[row] / nibblesInWord == source; ++row)
                straight[static_cast<size_t>(row) * rowWords + word] = square[places[row] % nibblesInWord];
        }
    }
    plane.data = reinterpret_cast<std::byte*>(straight);
    plane.lineBytes = rowWords * sizeof(uint32_t);
    return plane;
}

}  // namespace

WeightPlane straightCodes(const PackedWeights& weights, Scratch& scratch) {
    const WeightPlane& codes = weights.codes;
    const WeightPlane plane{.type = codes.type, .bits = codes.bits, .lines = weights.rows};
    if (codes.order == PlaneOrder::AwqColumns) return transposeAwq(weights, plane, scratch);
    if (codes.order == PlaneOrder::RowWords || codes.bits == 32)
        return transposeCells<uint32_t>(weights, plane, scratch);
    return codes.bits == 16 ? transposeCells<uint16_t>(weights, plane, scratch)
                            : transposeCells<uint8_t>(weights, plane, scratch);
}

}  // namespace kvscope::cpu
