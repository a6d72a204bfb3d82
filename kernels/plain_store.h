#pragma once

#include "kernels/page_layout.h"

namespace kvscope {

// Quantizes one token of one head, value by value. The head must fill whole chunks.
template <Element E>
KV_PORTABLE void storeRowPlainly(const SideLayout& side, const StoredRow& row, const Rows& head, int token,
                                 float headScale) {
    float values[latentHeadDim];
    uint32_t codes[latentHeadDim];
    for (int channel = 0; channel < head.width; ++channel)
        values[channel] = loadScalar(head.type, head.row(token), channel);
    const int groupSize = side.quantizer.groupSize;
    for (int first = 0; first < head.width; first += groupSize)
        row.setScale(side, first / groupSize,
                     quantizeGroup<E>(side.quantizer, values + first, headScale, codes + first));

    constexpr int chunkWords = chunkBytes / 4;
    for (int chunk = 0; chunk < side.chunks; ++chunk) {
        uint32_t words[chunkWords] = {};
        for (int channel = chunk * channelsPerChunk(E); channel < (chunk + 1) * channelsPerChunk(E); ++channel) {
            const int bit = firstBitInChunk(E, channel);
            words[bit / 32] |= (codes[channel] & ~0U >> (32 - packedBitsOf(E))) << bit % 32;
        }
        for (int word = 0; word < chunkWords; ++word)
            reinterpret_cast<uint32_t*>(row.chunk(side, chunk))[word] = words[word];
    }
    if constexpr (hasTopBits(E)) {
        for (int word = 0; word < head.width / channelsPerTopBitWord; ++word) {
            uint32_t bits = 0;
            for (int bit = 0; bit < channelsPerTopBitWord; ++bit)
                bits |= (codes[word * channelsPerTopBitWord + bit] >> packedBitsOf(E)) << bit;
            *row.topBits(side, word) = bits;
        }
    }
}

}  // namespace kvscope
