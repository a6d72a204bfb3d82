#pragma once

#include <QTest>
#include <random>

#include "kernels/device_array.h"

// Passes if the error is a number below the limit, and otherwise shows both.
#define KV_VERIFY_BELOW(error, limit)                                                           \
    do {                                                                                        \
        const double kvError = (error);                                                         \
        const double kvLimit = (limit);                                                         \
        QVERIFY2(kvError < kvLimit, qPrintable(QString("%1 >= %2").arg(kvError).arg(kvLimit))); \
    } while (false)

namespace kvscope::testing {

constexpr Scalar computeTypes[] = {Scalar::F32, Scalar::Bf16};

const char* nameOf(Scalar type);

// The largest relative error of one rounding to the type.
double roundingOf(Scalar type);

// A matrix on the host.
struct Table {
    Table(int rowCount, int columnCount) : rows(rowCount), columns(columnCount), values(size_t{1} * rows * columns) {}

    // Normally distributed, and exact in the type.
    static Table random(int rows, int columns, Scalar type, std::mt19937& engine, double spread = 1);

    double& at(int row, int column) { return values[static_cast<size_t>(row) * columns + column]; }
    double at(int row, int column) const { return values[static_cast<size_t>(row) * columns + column]; }

    Table slice(int first, int count) const;
    void roundTo(Scalar type);
    std::vector<float> floats() const { return {values.begin(), values.end()}; }
    std::vector<std::byte> bytesAs(Scalar type) const;

    int rows;
    int columns;
    std::vector<double> values;
};

// |actual - expected| / |expected| in the L2 norm; zero if the two are equal.
double relativeError(const Table& actual, const Table& expected);
double worstRowError(const Table& actual, const Table& expected);
// The largest absolute difference, of which equal infinities have none; NaN if there is one.
double worstDifference(std::span<const float> actual, const Table& expected);
// Bit for bit, except that all NaNs are alike.
bool identical(const Table& one, const Table& other);

// Rows in a back end's memory, between margins of NaNs that no kernel may use or change.
class TestRows {
public:
    TestRows(Backend& backend, Scalar type, const Table& contents);
    // Full of NaNs.
    TestRows(Backend& backend, Scalar type, int rows, int columns);

    const Rows& view() const { return m_view; }

    // Fails the test if a margin has changed.
    Table download() const;

private:
    DeviceArray<std::byte> m_memory;
    Rows m_view;
};

}  // namespace kvscope::testing
