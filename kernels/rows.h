#pragma once

#include "kernels/small_floats.h"

namespace kvscope {

// The float types of weights and activations.
enum class Scalar : uint8_t { F32, F16, Bf16 };

KV_PORTABLE constexpr int bytesOf(Scalar type) {
    return type == Scalar::F32 ? 4 : 2;
}

KV_PORTABLE float loadScalar(Scalar type, const void* data, size_t index) {
    if (type == Scalar::F32) return static_cast<const float*>(data)[index];
    const uint32_t code = static_cast<const uint16_t*>(data)[index];
    return type == Scalar::F16 ? Half::decode(code) : BrainFloat::decode(code);
}

KV_PORTABLE void storeScalar(Scalar type, void* data, size_t index, float value) {
    if (type == Scalar::F32) {
        static_cast<float*>(data)[index] = value;
    } else {
        const uint32_t code = type == Scalar::F16 ? Half::encode(value) : BrainFloat::encode(value);
        static_cast<uint16_t*>(data)[index] = static_cast<uint16_t>(code);
    }
}

KV_PORTABLE float roundTo(Scalar type, float x) {
    if (type == Scalar::F32) return x;
    return type == Scalar::F16 ? Half::decode(Half::encode(x)) : BrainFloat::decode(BrainFloat::encode(x));
}

// A view of activations in a back end's memory, one row a token. They are F32 or Bf16.
struct Rows {
    std::byte* data = nullptr;
    Scalar type = Scalar::F32;
    int count = 0;
    int width = 0;
    int stride = 0;  // in elements

    KV_PORTABLE std::byte* row(int index) const { return data + static_cast<size_t>(index) * stride * bytesOf(type); }

    KV_PORTABLE Rows slice(int first, int rows) const { return {row(first), type, rows, width, stride}; }

    KV_PORTABLE Rows columns(int first, int columns) const {
        return {data + static_cast<size_t>(first) * bytesOf(type), type, count, columns, stride};
    }
};

// A dense row-major tensor of a checkpoint, in host memory and aligned to its type. A vector has one row.
struct HostTensor {
    const std::byte* data = nullptr;
    Scalar type = Scalar::F32;
    int rows = 0;
    int columns = 0;

    size_t size() const { return static_cast<size_t>(rows) * columns; }
    size_t bytes() const { return size() * bytesOf(type); }
};

}  // namespace kvscope
