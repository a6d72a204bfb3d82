#pragma once

#include "kernels/portable.h"

// Conversions between f32 and the narrower float types. All round to nearest, ties to even, and are free of branches
// so that loops over them vectorize. Every NaN encodes to one code, because CPUs and GPUs disagree on NaN's sign.
namespace kvscope {

constexpr uint32_t f32Magnitude = 0x7fffffffU;
constexpr uint32_t f32Infinity = 0x7f800000U;

template <int ExponentBits, int MantissaBits, uint32_t LargestCode, bool HasInfinity, bool Saturates>
struct SmallFloat {
    static constexpr int signShift = ExponentBits + MantissaBits;
    static constexpr int droppedBits = 23 - MantissaBits;
    static constexpr int bias = (1 << (ExponentBits - 1)) - 1;
    static constexpr uint32_t rebias = static_cast<uint32_t>(127 - bias) << 23;
    static constexpr uint32_t nanCode = (1U << signShift) - 1;
    static constexpr uint32_t smallestNormalBits = rebias + (1U << 23);
    // A float whose last mantissa bit weighs as much as this type's smallest subnormal.
    static constexpr uint32_t subnormalAnchorBits = smallestNormalBits + (static_cast<uint32_t>(droppedBits) << 23);

    KV_PORTABLE static float largest() { return bitCast<float>((LargestCode << droppedBits) + rebias); }

    KV_PORTABLE static uint32_t encode(float x, bool saturates = Saturates) {
#if __CUDA_ARCH__ >= 890
        // The GPU's own conversions give the same codes.
        uint16_t code = 0;
        if (signShift == 15 && !saturates) {
            asm("cvt.rn.f16.f32 %0, %1;" : "=h"(code) : "f"(x));
            return code;
        }
        if (signShift == 7 && saturates) {
            if constexpr (HasInfinity) {
                asm("cvt.rn.satfinite.e5m2x2.f32 %0, 0f00000000, %1;" : "=h"(code) : "f"(x));
            } else {
                asm("cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;" : "=h"(code) : "f"(x));
            }
            return code;
        }
#endif
        const uint32_t bits = bitCast<uint32_t>(x) & f32Magnitude;
        const uint32_t odd = (bits >> droppedBits) & 1U;
        const uint32_t normal = (bits - rebias + (1U << (droppedBits - 1)) - 1 + odd) >> droppedBits;
        const float anchored = bitCast<float>(bits) + bitCast<float>(subnormalAnchorBits);
        const uint32_t subnormal = bitCast<uint32_t>(anchored) - subnormalAnchorBits;
        const uint32_t overflowCode = saturates ? LargestCode : LargestCode + 1;
        const uint32_t magnitude = lesser(bits < smallestNormalBits ? subnormal : normal, overflowCode);
        const bool isNan = (bits > f32Infinity) | (!HasInfinity & (magnitude == nanCode));
        return isNan ? nanCode : magnitude | (bitCast<uint32_t>(x) >> 31 << signShift);
    }

    KV_PORTABLE static float decode(uint32_t code) {
#ifdef __CUDA_ARCH__
        if (signShift == 15) {
            float value = 0;
            asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(code)));
            return value;
        }
#endif
        const uint32_t magnitude = code & nanCode;
        const float subnormal = bitCast<float>(subnormalAnchorBits + magnitude) - bitCast<float>(subnormalAnchorBits);
        const uint32_t normal = (magnitude << droppedBits) + rebias;
        const uint32_t finite = magnitude < (1U << MantissaBits) ? bitCast<uint32_t>(subnormal) : normal;
        const uint32_t special = HasInfinity && magnitude == LargestCode + 1 ? f32Infinity : f32Magnitude;
        return bitCast<float>((magnitude > LargestCode ? special : finite) | (code >> signShift << 31));
    }
};

using Half = SmallFloat<5, 10, 0x7bff, true, false>;
using E4m3 = SmallFloat<4, 3, 0x7e, false, true>;
using E5m2 = SmallFloat<5, 2, 0x7b, true, true>;

struct BrainFloat {
    KV_PORTABLE static float largest() { return decode(0x7f7f); }

    KV_PORTABLE static uint32_t encode(float x) {
        const auto bits = bitCast<uint32_t>(x);
        return (bits & f32Magnitude) > f32Infinity ? 0x7fffU : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
    }

    KV_PORTABLE static float decode(uint32_t code) { return bitCast<float>(code << 16); }
};

struct Single {
    KV_PORTABLE static float largest() { return decode(f32Infinity - 1); }

    KV_PORTABLE static uint32_t encode(float x) {
        const auto bits = bitCast<uint32_t>(x);
        return (bits & f32Magnitude) > f32Infinity ? f32Magnitude : bits;
    }

    KV_PORTABLE static float decode(uint32_t code) { return bitCast<float>(code); }
};

// A magnitude's exponent alone, rounded up. Code 0 is zero.
struct E8m0 {
    static constexpr uint32_t nanCode = 0xff;

    KV_PORTABLE static uint32_t encode(float x) {
        return lesser(((bitCast<uint32_t>(x) & f32Magnitude) + 0x7fffffU) >> 23, nanCode);
    }

    KV_PORTABLE static float decode(uint32_t code) {
        return bitCast<float>(code == nanCode ? f32Magnitude : code << 23);
    }
};

}  // namespace kvscope
