#include "tests/unit/backend_suite/test_rows.h"

namespace kvscope::testing {
namespace {

// Columns after each row. As in the forward pass, rows stay aligned as their width is, up to 16 bytes.
constexpr int marginColumns = 8;

// A row of margin follows the last row.
size_t valuesWithMargins(int rows, int columns) {
    return static_cast<size_t>(rows + 1) * (columns + marginColumns);
}

Table filledWithNans(int rows, int columns) {
    Table table(rows, columns);
    std::ranges::fill(table.values, NAN);
    return table;
}

}  // namespace

const char* nameOf(Scalar type) {
    if (type == Scalar::F32) return "f32";
    return type == Scalar::F16 ? "f16" : "bf16";
}

double roundingOf(Scalar type) {
    if (type == Scalar::F32) return 0x1p-24;
    return type == Scalar::F16 ? 0x1p-11 : 0x1p-8;
}

Table Table::random(int rows, int columns, Scalar type, std::mt19937& engine, double spread) {
    Table table(rows, columns);
    std::normal_distribution<float> normal;
    for (double& value : table.values) value = spread * normal(engine);
    table.roundTo(type);
    return table;
}

Table Table::slice(int first, int count) const {
    Table part(count, columns);
    std::copy_n(values.begin() + static_cast<ptrdiff_t>(first) * columns, part.values.size(), part.values.begin());
    return part;
}

void Table::roundTo(Scalar type) {
    const std::vector<std::byte> bytes = bytesAs(type);
    for (size_t index = 0; index < values.size(); ++index) values[index] = loadScalar(type, bytes.data(), index);
}

std::vector<std::byte> Table::bytesAs(Scalar type) const {
    std::vector<std::byte> bytes(values.size() * bytesOf(type));
    for (size_t index = 0; index < values.size(); ++index) {
        storeScalar(type, bytes.data(), index, static_cast<float>(values[index]));
    }
    return bytes;
}

double relativeError(const Table& actual, const Table& expected) {
    double noise = 0;
    double signal = 0;
    for (size_t index = 0; index < expected.values.size(); ++index) {
        const double error = actual.values.at(index) - expected.values[index];
        noise += error * error;
        signal += expected.values[index] * expected.values[index];
    }
    return noise == 0 ? 0 : std::sqrt(noise / signal);
}

double worstRowError(const Table& actual, const Table& expected) {
    double worst = 0;
    for (int row = 0; row < expected.rows; ++row) {
        const double error = relativeError(actual.slice(row, 1), expected.slice(row, 1));
        if (std::isnan(error)) return error;
        worst = std::max(worst, error);
    }
    return worst;
}

double worstDifference(std::span<const float> actual, const Table& expected) {
    double worst = 0;
    for (size_t index = 0; index < actual.size(); ++index) {
        if (actual[index] == expected.values.at(index)) continue;
        const double difference = std::abs(actual[index] - expected.values[index]);
        if (std::isnan(difference)) return difference;
        worst = std::max(worst, difference);
    }
    return worst;
}

bool identical(const Table& one, const Table& other) {
    return std::ranges::equal(one.values, other.values, [](double left, double right) {
        return std::isnan(left) ? std::isnan(right) : bitCast<uint64_t>(left) == bitCast<uint64_t>(right);
    });
}

TestRows::TestRows(Backend& backend, Scalar type, const Table& contents)
    : m_memory(backend, valuesWithMargins(contents.rows, contents.columns) * bytesOf(type)),
      m_view{m_memory.data(), type, contents.rows, contents.columns, contents.columns + marginColumns} {
    Table whole = filledWithNans(contents.rows + 1, m_view.stride);
    for (int row = 0; row < contents.rows; ++row) {
        for (int column = 0; column < contents.columns; ++column) whole.at(row, column) = contents.at(row, column);
    }
    m_memory.upload(whole.bytesAs(type));
}

TestRows::TestRows(Backend& backend, Scalar type, int rows, int columns)
    : TestRows(backend, type, filledWithNans(rows, columns)) {}

Table TestRows::download() const {
    const auto bytes = m_memory.download(0, valuesWithMargins(m_view.count, m_view.width) * bytesOf(m_view.type));
    Table contents(m_view.count, m_view.width);
    bool marginsKept = true;
    size_t index = 0;
    for (int row = 0; row <= contents.rows; ++row) {
        for (int column = 0; column < m_view.stride; ++column) {
            const float value = loadScalar(m_view.type, bytes.data(), index++);
            if (row < contents.rows && column < contents.columns) {
                contents.at(row, column) = value;
            } else {
                marginsKept &= std::isnan(value);
            }
        }
    }
    [&] { QVERIFY(marginsKept); }();
    return contents;
}

}  // namespace kvscope::testing
