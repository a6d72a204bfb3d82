#pragma once

#include "kernels/quantizer.h"

// A group's scale as a page holds it, and the two ways to read it.
namespace kvscope {

// Codes of the quantizer's ScaleType. Under every rule, StoredScale{} reads as a scale and an offset of zero.
struct StoredScale {
    uint32_t scale = 0;
    uint32_t offset = 0;  // under RefittedZero, the code of zero
};

// Of a stored scale under IntegerZero.
constexpr uint32_t integerZeroMask = 15;

KV_PORTABLE uint32_t encodeScale(ScaleType type, float x) {
    switch (type) {
    case ScaleType::F32:
        return Single::encode(x);
    case ScaleType::F16:
        return Half::encode(x);
    case ScaleType::Bf16:
        return BrainFloat::encode(x);
    case ScaleType::E4m3:
        return E4m3::encode(x);
    default:
        return E8m0::encode(x);
    }
}

KV_PORTABLE float decodeScale(ScaleType type, uint32_t code) {
    switch (type) {
    case ScaleType::F32:
        return Single::decode(code);
    case ScaleType::F16:
        return Half::decode(code);
    case ScaleType::Bf16:
        return BrainFloat::decode(code);
    case ScaleType::E4m3:
        return E4m3::decode(code);
    default:
        return E8m0::decode(code);
    }
}

KV_PORTABLE uint32_t loadScaleCode(ScaleType type, const std::byte* codes, int index) {
    if (bytesOf(type) == 4) return reinterpret_cast<const uint32_t*>(codes)[index];
    if (bytesOf(type) == 2) return reinterpret_cast<const uint16_t*>(codes)[index];
    return reinterpret_cast<const uint8_t*>(codes)[index];
}

KV_PORTABLE void storeScaleCode(ScaleType type, std::byte* codes, int index, uint32_t code) {
    if (bytesOf(type) == 4) {
        reinterpret_cast<uint32_t*>(codes)[index] = code;
    } else if (bytesOf(type) == 2) {
        reinterpret_cast<uint16_t*>(codes)[index] = static_cast<uint16_t>(code);
    } else {
        reinterpret_cast<uint8_t*>(codes)[index] = static_cast<uint8_t>(code);
    }
}

// Every code of a group with this scale reads as NaN.
KV_PORTABLE StoredScale nanScale(const Quantizer& quantizer) {
    return {encodeScale(quantizer.scaleType, NAN), 0};
}

// What `decode` needs: value = ((level - zero) * scale + offset) * headScale, rounded after each step.
struct Decoding {
    float zero = 0;
    float scale = 1;
    float offset = -0.0F;  // adding it changes nothing, not even the sign of a zero
    float headScale = 1;
};

KV_PORTABLE Decoding decodingOf(const Quantizer& quantizer, const StoredScale& stored, float headScale) {
    Decoding decoding;
    decoding.headScale = headScale;
    if (quantizer.rule == ScaleRule::None) return decoding;
    const uint32_t zeroBits = quantizer.rule == ScaleRule::IntegerZero ? stored.scale & integerZeroMask : 0;
    decoding.zero = static_cast<float>(static_cast<int32_t>(zeroBits));
    decoding.scale = decodeScale(quantizer.scaleType, stored.scale - zeroBits);
    if (quantizer.rule == ScaleRule::RefittedZero) {
        decoding.zero = decodeScale(quantizer.scaleType, stored.offset);
    } else if (storesOffset(quantizer.rule)) {
        decoding.offset = decodeScale(quantizer.scaleType, stored.offset);
    }
    return decoding;
}

// What fused attention needs: value = (level * scale + offset) * headScale, in real arithmetic.
struct GroupScale {
    float scale = 1;
    float offset = -0.0F;
};

KV_PORTABLE GroupScale groupScaleOf(const Quantizer& quantizer, const StoredScale& stored) {
    const Decoding decoding = decodingOf(quantizer, stored, 1);
    const bool hasZero = quantizer.rule == ScaleRule::IntegerZero || quantizer.rule == ScaleRule::RefittedZero;
    return {decoding.scale, hasZero ? -decoding.zero * decoding.scale : decoding.offset};
}

}  // namespace kvscope
