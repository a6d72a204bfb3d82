// Vector helpers. Like every -inl.h file this is compiled once for each SIMD target, which the toggling guard allows.
#if defined(KV_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef KV_VECTORS_INL
#undef KV_VECTORS_INL
#else
#define KV_VECTORS_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <numbers>

#include "kernels/cpu/host_memory.h"

#define KV_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> floats;
constexpr hn::RebindToUnsigned<decltype(floats)> words;
constexpr hn::RebindToSigned<decltype(floats)> integers;
using Floats = hn::Vec<decltype(floats)>;
using Words = hn::Vec<decltype(words)>;

constexpr int lanes = static_cast<int>(hn::MaxLanes(floats));
constexpr bool has32Registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;
constexpr float log2e = std::numbers::log2e_v<float>;

HWY_INLINE Floats splat(float value) {
    return hn::Set(floats, value);
}

HWY_INLINE Floats load(const float* from) {
    return hn::LoadU(floats, from);
}

HWY_INLINE void store(Floats values, float* to) {
    hn::StoreU(values, floats, to);
}

HWY_INLINE float sumOf(Floats values) {
    return hn::GetLane(hn::SumOfLanes(floats, values));
}

HWY_INLINE float maxOf(Floats values) {
    return hn::GetLane(hn::MaxOfLanes(floats, values));
}

// As __builtin_prefetch numbers them.
enum class CacheLevel { Second = 2, First = 3 };

template <CacheLevel Level = CacheLevel::First>
HWY_INLINE void prefetch(const std::byte* data, size_t bytes) {
    for (size_t at = 0; at < bytes; at += cacheLineBytes) __builtin_prefetch(data + at, 0, static_cast<int>(Level));
}

// Rows that lie apart defeat the processor's own prefetching.
constexpr int rowsAhead = 8;

HWY_INLINE void prefetchAhead(const Rows& rows, int row) {
    if (row + rowsAhead < rows.count) prefetch(rows.row(row + rowsAhead), size_t{1} * rows.width * bytesOf(rows.type));
}

template <Scalar Type>
HWY_INLINE Floats loadAs(const std::byte* data, size_t index) {
    if constexpr (Type == Scalar::F32) {
        return load(reinterpret_cast<const float*>(data) + index);
    } else if constexpr (Type == Scalar::Bf16) {
        const auto codes =
            hn::LoadU(hn::Rebind<uint16_t, decltype(floats)>(), reinterpret_cast<const uint16_t*>(data) + index);
        return hn::BitCast(floats, hn::ShiftLeft<16>(hn::PromoteTo(words, codes)));
    } else {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
        return hn::PromoteTo(floats, hn::LoadU(hn::Rebind<hwy::float16_t, decltype(floats)>(),
                                               reinterpret_cast<const hwy::float16_t*>(data) + index));
#else
        // Highway's stand-in for the instruction reads infinities as finite.
        float values[lanes];
        for (int lane = 0; lane < lanes; ++lane) values[lane] = loadScalar(Type, data, index + lane);
        return load(values);
#endif
    }
}

HWY_INLINE Floats loadAs(Scalar type, const std::byte* data, size_t index) {
    if (type == Scalar::F32) return loadAs<Scalar::F32>(data, index);
    return type == Scalar::F16 ? loadAs<Scalar::F16>(data, index) : loadAs<Scalar::Bf16>(data, index);
}

HWY_INLINE void widen(Scalar type, const std::byte* from, int count, float* to) {
    int index = 0;
    for (; index + lanes <= count; index += lanes) store(loadAs(type, from, index), to + index);
    for (; index < count; ++index) to[index] = loadScalar(type, from, index);
}

// To F32 or Bf16, the types of activations.
HWY_INLINE void narrow(const float* HWY_RESTRICT from, int count, Scalar type, std::byte* HWY_RESTRICT to) {
    if (type == Scalar::F32) {
        memcpy(to, from, count * sizeof(float));
    } else {
        for (int index = 0; index < count; ++index) storeScalar(Scalar::Bf16, to, index, from[index]);
    }
}

// Degrees of the Taylor series of 2^x on [-1/2, 1/2] that err by less than the rounding of each type.
constexpr int f32Degree = 7;
constexpr int bf16Degree = 3;

// 2^x for x below 127. NaN stays NaN, and what would come near the subnormals, which are slow, is zero.
template <int Degree = f32Degree>
HWY_INLINE Floats powerOfTwo(Floats x) {
    static constexpr auto coefficients = [] {
        std::array<float, Degree + 1> terms{1};
        for (int power = 1; power <= Degree; ++power) {
            terms[power] = terms[power - 1] * std::numbers::ln2_v<float> / static_cast<float>(power);
        }
        return terms;
    }();
    // The sum rounds x to a whole number and has that number's biased exponent in its low bits.
    const Floats anchor = splat(0x1.8p23F + 127);
    const Floats anchored = x + anchor;
    const Floats fraction = x - (anchored - anchor);
    Floats series = splat(coefficients[Degree]);
    for (int power = Degree - 1; power >= 0; --power) series = hn::MulAdd(series, fraction, splat(coefficients[power]));
    const Floats whole = hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(words, anchored)));
    return hn::IfThenZeroElse(x < splat(-100), series * whole);
}

// Stops the compiler from loading the vector anew in each instruction that uses it: loads would then set the pace.
HWY_INLINE Floats inRegister(Floats values) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    asm("" : "+v"(values.raw));
#endif
    return values;
}

// A tile of sums that stays in registers: loops over it have constant bounds and unroll.
template <int Height, int Width>
struct SumTile {
    Floats at[Height][Width];

    template <typename Visitor>
    HWY_INLINE void forEach(const Visitor& visit) {
#pragma GCC unroll 16
        for (int row = 0; row < Height; ++row) {
#pragma GCC unroll 16
            for (int column = 0; column < Width; ++column) visit(at[row][column], row, column);
        }
    }

    // at[row][column] += ofRow(row) * ofColumn(column), with each factor loaded once.
    template <typename OfRow, typename OfColumn>
    HWY_INLINE void addOuterProduct(const OfRow& ofRow, const OfColumn& ofColumn) {
        Floats columns[Width];
        Floats factor;
        forEach([&](Floats& sum, int row, int column) KV_INLINE_LAMBDA {
            if (row == 0) columns[column] = inRegister(ofColumn(column));
            if (column == 0) factor = inRegister(ofRow(row));
            sum = hn::MulAdd(factor, columns[column], sum);
        });
    }

    HWY_INLINE void clear() {
        forEach([](Floats& sum, int, int) KV_INLINE_LAMBDA { sum = hn::Zero(floats); });
    }
};

// Covers [0, count) with runs of Longest and one shorter run, and calls visit(first, the length as a constant).
template <int Longest, typename Visitor>
HWY_INLINE void inRunsOf(int count, const Visitor& visit, int first = 0) {
    for (; first + Longest <= count; first += Longest) visit(first, std::integral_constant<int, Longest>());
    if constexpr (Longest > 1) inRunsOf<Longest - 1>(count, visit, first);
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
