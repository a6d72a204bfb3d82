// The RMS norm and RoPE on values that are already f32.
#if defined(KV_HEAD_VALUES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef KV_HEAD_VALUES_INL
#undef KV_HEAD_VALUES_INL
#else
#define KV_HEAD_VALUES_INL
#endif

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvscope::cpu::HWY_NAMESPACE {

// The weights may be null.
HWY_INLINE void normalizeValues(const float* in, int count, const float* weight, float epsilon, float* out) {
    Floats squares = hn::Zero(floats);
    int index = 0;
    for (; index + lanes <= count; index += lanes) squares = hn::MulAdd(load(in + index), load(in + index), squares);
    float total = sumOf(squares);
    for (; index < count; ++index) total += in[index] * in[index];
    const float factor = 1 / std::sqrt(total / static_cast<float>(count) + epsilon);
    for (index = 0; index < count; ++index) out[index] = in[index] * factor * (weight != nullptr ? weight[index] : 1);
}

HWY_INLINE void rotatePairs(float* HWY_RESTRICT low, float* HWY_RESTRICT high, const float* angles, int pairs,
                            int stride = 1) {
    for (int pair = 0; pair < pairs; ++pair) {
        const float cosine = angles[pair];
        const float sine = angles[pairs + pair];
        const int at = pair * stride;
        const float rotated = low[at] * cosine - high[at] * sine;
        high[at] = high[at] * cosine + low[at] * sine;
        low[at] = rotated;
    }
}

}  // namespace kvscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
