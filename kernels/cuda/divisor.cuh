#pragma once

#include <bit>
#include <cstdint>

namespace kvscope::cuda {

// Divides numbers below 2^31 by a product, where the GPU's own division takes some 25 instructions.
class Divisor {
public:
    Divisor() = default;

    explicit Divisor(int value)
        : m_value(value),
          m_shift(31 + std::bit_width(static_cast<uint32_t>(value - 1))),
          m_multiplier(((uint64_t{1} << m_shift) + value - 1) / value) {}

    __host__ __device__ int value() const { return m_value; }
    __device__ int quotient(uint32_t number) const {
        return static_cast<int>(uint64_t{number} * m_multiplier >> m_shift);
    }
    __device__ int remainder(uint32_t number) const { return static_cast<int>(number) - quotient(number) * m_value; }

    // Takes the lowest digit off a number in mixed bases.
    __device__ int takeDigit(int& number) const {
        const int digit = remainder(number);
        number = quotient(number);
        return digit;
    }

private:
    int m_value = 1;
    uint32_t m_shift = 31;
    uint32_t m_multiplier = 1U << 31;
};

}  // namespace kvscope::cuda
