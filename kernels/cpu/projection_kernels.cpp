#include "kernels/cpu/projection_kernels.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/projection_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {
namespace {

constexpr int outputsAtOnce = 4;
constexpr int mostRowsAtOnce = has32Registers ? 6 : 2;

// Dot products of Height rows with outputsAtOnce rows of weights, or as many as are left.
template <Scalar Type, int Height>
HWY_NOINLINE void dotProducts(const Rows& in, const Rows& weights, int firstOutput, float* sums) {
    const auto* values = reinterpret_cast<const float*>(in.data);
    const ptrdiff_t stride = in.stride;
    const std::byte* from[outputsAtOnce];
    for (int output = 0; output < outputsAtOnce; ++output) {
        from[output] = weights.row(std::min(firstOutput + output, weights.count - 1));
    }
    const ptrdiff_t nextOutputs = ptrdiff_t{outputsAtOnce} * weights.stride * bytesOf(Type);
    SumTile<Height, outputsAtOnce> tile;
    tile.clear();
    const int whole = in.width / lanes * lanes;
    for (ptrdiff_t index = 0; index < whole; index += lanes) {
        tile.addOuterProduct([&](int row) KV_INLINE_LAMBDA { return load(values + row * stride + index); },
                             [&](int output) KV_INLINE_LAMBDA {
                                 __builtin_prefetch(from[output] + index * bytesOf(Type) + nextOutputs);
                                 return loadAs<Type>(from[output], index);
                             });
    }
    float totals[outputsAtOnce][Height];
    tile.forEach([&](Floats& sum, int row, int output) KV_INLINE_LAMBDA { totals[output][row] = sumOf(sum); });
    for (int output = 0; output < std::min(outputsAtOnce, weights.count - firstOutput); ++output) {
        for (int index = whole; index < in.width; ++index) {
            const float weight = loadScalar(Type, from[output], index);
            for (int row = 0; row < Height; ++row) totals[output][row] += weight * values[row * stride + index];
        }
        for (int row = 0; row < Height; ++row) sums[row * weights.count + firstOutput + output] = totals[output][row];
    }
}

template <Scalar Type>
void multiplyFewRowsBy(Rows in, Rows weights, float* sums) {
    for (int output = 0; output < weights.count; output += outputsAtOnce) {
        inRunsOf<mostRowsAtOnce>(in.count, [&](int row, auto height) KV_INLINE_LAMBDA {
            dotProducts<Type, height>(in.slice(row, height), weights, output, sums + ptrdiff_t{row} * weights.count);
        });
    }
}

template <Scalar Type>
void writeSumsAs(BiasedSums from, Rows out) {
    for (int row = 0; row < out.count; ++row) {
        const float* sums = from.sums + static_cast<ptrdiff_t>(row) * out.width;
        prefetchAhead(out, row);
        std::byte* to = out.row(row);
        for (int column = 0; column < out.width; ++column) {
            storeScalar(Type, to, column, sums[column] + from.bias[column]);
        }
    }
}

HWY_INLINE Floats gateOf(Floats gate, Floats up) {
    return gate * up / (splat(1) + powerOfTwo(hn::Min(gate * splat(-log2e), splat(126))));
}

}  // namespace

void multiplyFewRows(Rows in, Rows weights, float* sums) {
    switch (weights.type) {
    case Scalar::F32:
        return multiplyFewRowsBy<Scalar::F32>(in, weights, sums);
    case Scalar::F16:
        return multiplyFewRowsBy<Scalar::F16>(in, weights, sums);
    case Scalar::Bf16:
        return multiplyFewRowsBy<Scalar::Bf16>(in, weights, sums);
    }
}

void writeSums(BiasedSums from, Rows out) {
    out.type == Scalar::F32 ? writeSumsAs<Scalar::F32>(from, out) : writeSumsAs<Scalar::Bf16>(from, out);
}

void addSums(BiasedSums from, Rows residual) {
    for (int row = 0; row < residual.count; ++row) {
        const float* sums = from.sums + static_cast<ptrdiff_t>(row) * residual.width;
        prefetchAhead(residual, row);
        auto* to = reinterpret_cast<float*>(residual.row(row));
        for (int column = 0; column < residual.width; ++column) to[column] += sums[column] + from.bias[column];
    }
}

void writeGated(BiasedSums gate, BiasedSums up, Rows out, Scratch& scratch) {
    auto* values = scratch.take<float>(out.width);
    for (int row = 0; row < out.count; ++row, gate.sums += out.width, up.sums += out.width) {
        prefetchAhead(out, row);
        int column = 0;
        for (; column + lanes <= out.width; column += lanes) {
            store(gateOf(load(gate.sums + column) + load(gate.bias + column),
                         load(up.sums + column) + load(up.bias + column)),
                  values + column);
        }
        for (; column < out.width; ++column) {
            values[column] = hn::GetLane(
                gateOf(splat(gate.sums[column] + gate.bias[column]), splat(up.sums[column] + up.bias[column])));
        }
        narrow(values, out.width, out.type, out.row(row));
    }
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvscope::cpu {

HWY_EXPORT(multiplyFewRows);
HWY_EXPORT(writeSums);
HWY_EXPORT(addSums);
HWY_EXPORT(writeGated);

void multiplyFewRows(Rows in, Rows weights, float* sums) {
    HWY_DYNAMIC_DISPATCH(multiplyFewRows)(in, weights, sums);
}

void writeSums(BiasedSums from, Rows out) {
    HWY_DYNAMIC_DISPATCH(writeSums)(from, out);
}

void addSums(BiasedSums from, Rows residual) {
    HWY_DYNAMIC_DISPATCH(addSums)(from, residual);
}

void writeGated(BiasedSums gate, BiasedSums up, Rows out, Scratch& scratch) {
    HWY_DYNAMIC_DISPATCH(writeGated)(gate, up, out, scratch);
}

}  // namespace kvscope::cpu
#endif
