#pragma once

#include "kernels/small_floats.h"

// Before a loop that a GPU thread unrolls into registers, and that GCC vectorizes only if it is still a loop.
#ifdef __CUDACC__
#define KV_LANE_LOOP KV_UNROLL
#else
#define KV_LANE_LOOP _Pragma("GCC unroll 1")
#endif

// The block types in which GGUF files keep weights. A row is a whole number of blocks, at any alignment.
namespace kvscope {

// By ggml's numbers.
enum class GgmlType : uint8_t {
    Q4_0 = 2,
    Q4_1 = 3,
    Q5_0 = 6,
    Q5_1 = 7,
    Q8_0 = 8,
    Q2K = 10,
    Q3K = 11,
    Q4K = 12,
    Q5K = 13,
    Q6K = 14,
    Iq4Nl = 20,
    Iq4Xs = 23,
    Mxfp4 = 39,
};

// The decoders' unit, which divides every block.
constexpr int ggmlRunValues = 32;

struct GgmlBlock {
    int values = 0;
    int bytes = 0;
};

// All zero for a number that is none of the above.
KV_PORTABLE constexpr GgmlBlock ggmlBlockOf(GgmlType type) {
    switch (type) {
    case GgmlType::Q4_0:
    case GgmlType::Iq4Nl:
        return {32, 18};
    case GgmlType::Q4_1:
        return {32, 20};
    case GgmlType::Q5_0:
        return {32, 22};
    case GgmlType::Q5_1:
        return {32, 24};
    case GgmlType::Q8_0:
        return {32, 34};
    case GgmlType::Mxfp4:
        return {32, 17};
    case GgmlType::Q2K:
        return {256, 84};
    case GgmlType::Q3K:
        return {256, 110};
    case GgmlType::Q4K:
        return {256, 144};
    case GgmlType::Q5K:
        return {256, 176};
    case GgmlType::Q6K:
        return {256, 210};
    case GgmlType::Iq4Xs:
        return {256, 136};
    }
    return {};
}

namespace ggml {

// In every type, 16 neighbours share a scale and take their codes from the same bits of 16 neighbouring bytes.
constexpr int partValues = 16;

struct PartScale {
    float step = 0;
    float minimum = 0;  // is subtracted
};

KV_PORTABLE int bitsAt(const uint8_t* bytes, int index, int shift, int count) {
    return (bytes[index] >> shift) & ((1 << count) - 1);
}

KV_PORTABLE int pairAt(const uint8_t* bytes) {
    return bytes[0] | (bytes[1] << 8);
}

KV_PORTABLE float halfAt(const uint8_t* bytes) {
    return Half::decode(pairAt(bytes));
}

// Both tables lie in words, since a shift vectorizes and an index into memory does not.
KV_PORTABLE int nonLinearLevel(int code) {
    const uint32_t lower = (code & 4) != 0 ? 0xF6EADDCFU : 0xBFAD9881U;
    const uint32_t upper = (code & 4) != 0 ? 0x71594535U : 0x26190D01U;
    return static_cast<int32_t>(((code & 8) != 0 ? upper : lower) << (24 - 8 * (code & 3))) >> 24;
}

KV_PORTABLE int doubledE2m1(int code) {
    const auto magnitude = static_cast<int>((0xC8643210U >> (4 * (code & 7))) & 15U);
    return (code & 8) != 0 ? -magnitude : magnitude;
}

// Q4_K and Q5_K: twelve bytes hold six bits of scale and six of minimum for each of eight runs.
KV_PORTABLE PartScale sixBitScale(const uint8_t* block, int run) {
    const uint8_t* fields = block + 4 + run % 4;
    const int step = run < 4 ? bitsAt(fields, 0, 0, 6) : bitsAt(fields, 8, 0, 4) | (bitsAt(fields, 0, 6, 2) << 4);
    const int minimum = run < 4 ? bitsAt(fields, 4, 0, 6) : bitsAt(fields, 8, 4, 4) | (bitsAt(fields, 4, 6, 2) << 4);
    return {halfAt(block) * static_cast<float>(step), halfAt(block + 2) * static_cast<float>(minimum)};
}

// `run` counts within the block, and `half` is 0 or 1.
template <GgmlType Type>
KV_PORTABLE PartScale scaleOf(const uint8_t* block, int run, int half) {
    const int part = 2 * run + half;
    const auto times = [](float unit, int factor) { return unit * static_cast<float>(factor); };
    if constexpr (Type == GgmlType::Q4_1 || Type == GgmlType::Q5_1) {
        return {halfAt(block), -halfAt(block + 2)};
    } else if constexpr (Type == GgmlType::Mxfp4) {
        const uint32_t exponent = block[0];  // halved, as the levels are doubled
        return {bitCast<float>(exponent < 2 ? 0x200000U << exponent : (exponent - 1) << 23)};
    } else if constexpr (Type == GgmlType::Q2K) {
        return {times(halfAt(block + 80), block[part] & 15), times(halfAt(block + 82), block[part] >> 4)};
    } else if constexpr (Type == GgmlType::Q3K) {
        const int low = bitsAt(block + 96, part % 8, part / 8 * 4, 4);
        return {times(halfAt(block + 108), (low | (bitsAt(block + 104, part % 4, part / 4 * 2, 2) << 4)) - 32)};
    } else if constexpr (Type == GgmlType::Q4K || Type == GgmlType::Q5K) {
        return sixBitScale(block, run);
    } else if constexpr (Type == GgmlType::Q6K) {
        return {times(halfAt(block + 208), static_cast<int8_t>(block[192 + part]))};
    } else if constexpr (Type == GgmlType::Iq4Xs) {
        const int low = bitsAt(block + 4, run / 2, run % 2 * 4, 4);
        return {times(halfAt(block), (low | (bitsAt(block + 2, run / 4, run % 4 * 2, 2) << 4)) - 32)};
    } else {
        return {halfAt(block)};
    }
}

// What the scale multiplies, for value `index` of the part.
template <GgmlType Type>
KV_PORTABLE int levelOf(const uint8_t* block, int run, int half, int index) {
    const uint8_t* part = block + partValues * half;
    if constexpr (Type == GgmlType::Q4_0) {
        return bitsAt(block + 2, index, 4 * half, 4) - 8;
    } else if constexpr (Type == GgmlType::Q4_1) {
        return bitsAt(block + 4, index, 4 * half, 4);
    } else if constexpr (Type == GgmlType::Q5_0 || Type == GgmlType::Q5_1) {
        const uint8_t* fifths = block + (Type == GgmlType::Q5_0 ? 2 : 4);
        const int fifth = (pairAt(fifths + 2 * half) >> index) & 1;
        return (bitsAt(fifths + 4, index, 4 * half, 4) | (fifth << 4)) - (Type == GgmlType::Q5_0 ? 16 : 0);
    } else if constexpr (Type == GgmlType::Q8_0) {
        return static_cast<int8_t>(part[2 + index]);
    } else if constexpr (Type == GgmlType::Iq4Nl) {
        return nonLinearLevel(bitsAt(block + 2, index, 4 * half, 4));
    } else if constexpr (Type == GgmlType::Iq4Xs) {
        return nonLinearLevel(bitsAt(block + 8 + 16 * run, index, 4 * half, 4));
    } else if constexpr (Type == GgmlType::Mxfp4) {
        return doubledE2m1(bitsAt(block + 1, index, 4 * half, 4));
    } else if constexpr (Type == GgmlType::Q2K) {
        return bitsAt(part + 16 + run / 4 * 32, index, run % 4 * 2, 2);
    } else if constexpr (Type == GgmlType::Q3K) {
        return (bitsAt(part + 32 + run / 4 * 32, index, run % 4 * 2, 2) | (bitsAt(part, index, run, 1) << 2)) - 4;
    } else if constexpr (Type == GgmlType::Q4K) {
        return bitsAt(part + 16 + run / 2 * 32, index, run % 2 * 4, 4);
    } else if constexpr (Type == GgmlType::Q5K) {
        return bitsAt(part + 48 + run / 2 * 32, index, run % 2 * 4, 4) | (bitsAt(part + 16, index, run, 1) << 4);
    } else {
        static_assert(Type == GgmlType::Q6K);
        const int low = bitsAt(part + run / 4 * 64 + run % 2 * 32, index, run % 4 / 2 * 4, 4);
        return (low | (bitsAt(part + 128 + run / 4 * 32, index, run % 4 * 2, 2) << 4)) - 32;
    }
}

template <GgmlType Type>
KV_PORTABLE void decodeRun(const uint8_t* __restrict__ row, unsigned runOfRow, float* __restrict__ values) {
    constexpr GgmlBlock shape = ggmlBlockOf(Type);
    constexpr unsigned runs = shape.values / ggmlRunValues;
    const uint8_t* block = row + size_t{runOfRow / runs} * shape.bytes;
    const auto run = static_cast<int>(runOfRow % runs);
    const PartScale scales[2] = {scaleOf<Type>(block, run, 0), scaleOf<Type>(block, run, 1)};
    KV_UNROLL
    for (int half = 0; half < 2; ++half) {
        KV_LANE_LOOP
        for (int index = 0; index < partValues; ++index) {
            const auto level = static_cast<float>(levelOf<Type>(block, run, half, index));
            values[half * partValues + index] = scales[half].step * level - scales[half].minimum;
        }
    }
}

}  // namespace ggml

// Gives the row's values from 32 * `run` on, 32 of them, with the bits that ggml's own decoders give.
KV_PORTABLE void decodeGgmlRun(GgmlType type, const std::byte* row, int run, float* values) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(row);
    switch (type) {
    case GgmlType::Q4_0:
        return ggml::decodeRun<GgmlType::Q4_0>(bytes, run, values);
    case GgmlType::Q4_1:
        return ggml::decodeRun<GgmlType::Q4_1>(bytes, run, values);
    case GgmlType::Q5_0:
        return ggml::decodeRun<GgmlType::Q5_0>(bytes, run, values);
    case GgmlType::Q5_1:
        return ggml::decodeRun<GgmlType::Q5_1>(bytes, run, values);
    case GgmlType::Q8_0:
        return ggml::decodeRun<GgmlType::Q8_0>(bytes, run, values);
    case GgmlType::Q2K:
        return ggml::decodeRun<GgmlType::Q2K>(bytes, run, values);
    case GgmlType::Q3K:
        return ggml::decodeRun<GgmlType::Q3K>(bytes, run, values);
    case GgmlType::Q4K:
        return ggml::decodeRun<GgmlType::Q4K>(bytes, run, values);
    case GgmlType::Q5K:
        return ggml::decodeRun<GgmlType::Q5K>(bytes, run, values);
    case GgmlType::Q6K:
        return ggml::decodeRun<GgmlType::Q6K>(bytes, run, values);
    case GgmlType::Iq4Nl:
        return ggml::decodeRun<GgmlType::Iq4Nl>(bytes, run, values);
    case GgmlType::Iq4Xs:
        return ggml::decodeRun<GgmlType::Iq4Xs>(bytes, run, values);
    case GgmlType::Mxfp4:
        return ggml::decodeRun<GgmlType::Mxfp4>(bytes, run, values);
    }
}

}  // namespace kvscope
