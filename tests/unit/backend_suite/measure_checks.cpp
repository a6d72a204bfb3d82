#include "tests/unit/backend_suite/backend_suite.h"
#include "tests/unit/backend_suite/reference_cache.h"

namespace kvscope::testing {
namespace {

// Rows, heads and head size.
constexpr std::array<int, 3> measuredShapes[] = {
    {1, 1, 8}, {35, 3, 40}, {300, 3, 64}, {19, 5, 512}, {7, 2, latentHeadDim}};

Table downloaded(const DeviceArray<float>& array, int rows, int columns) {
    Table table(rows, columns);
    std::ranges::copy(array.download(0, table.values.size()), table.values.begin());
    return table;
}

}  // namespace

void BackendSuite::findsPeaks() {
    std::mt19937 engine(13);
    for (const auto& [rows, heads, headDim] : measuredShapes) {
        for (const Scalar type : computeTypes) {
            const Table values = awkwardTokens(rows, heads * headDim, type, engine)[Keys];
            Table expected(rows, heads);
            for (size_t index = 0; index < values.values.size(); ++index) {
                const double magnitude = std::abs(values.values[index]);
                double& peak = expected.values[index / headDim];
                if (std::isnan(magnitude) || magnitude > peak) peak = magnitude;
            }
            const TestRows in(backend(), type, values);
            const DeviceArray<float> peaks(backend(), std::vector(expected.values.size(), 1e30F));
            backend().findPeaks(in.view(), heads, peaks.data());
            QVERIFY(identical(downloaded(peaks, rows, heads), expected));
        }
    }
}

void BackendSuite::averagesColumns() {
    std::mt19937 engine(14);
    for (const auto& [rows, heads, headDim] : measuredShapes) {
        for (const Scalar type : computeTypes) {
            Table values = Table::random(rows, heads * headDim, type, engine);
            // What comes between these two is lost, so the order shows.
            values.at(rows / 3, 1) = 0x1p70;
            values.at(rows / 2, 1) = -0x1p70;
            values.at(rows / 2, 2) = NAN;
            Table expected(1, values.columns);
            for (size_t index = 0; index < values.values.size(); ++index)
                expected.values[index % values.columns] += values.values[index];
            for (double& mean : expected.values) mean = static_cast<float>(mean / rows);
            const TestRows in(backend(), type, values);
            const DeviceArray<float> means(backend(), std::vector(values.columns, 1.0F));
            backend().averageColumns(in.view(), means.data());
            QVERIFY(identical(downloaded(means, 1, values.columns), expected));
        }
    }
}

void BackendSuite::measuresRefits() {
    std::mt19937 engine(15);
    for (const char* name :
         {"transformers:hqq4", "transformers:hqq2", "int3+rule=refit_zero+group=16", "int8+rule=refit_zero"}) {
        for (const auto& [rows, heads, headDim] : measuredShapes) {
            const TestFormat format = TestFormat::named(name);
            if (!format.fits(headDim)) continue;
            const Quantizer quantizer = format.layoutFor(heads, headDim, fullTileTokens).sides[Keys].quantizer;
            const int width = heads * headDim;
            const std::vector<float> values = Table::random(rows, width, Scalar::Bf16, engine, 2).floats();
            std::vector<double> expected(mostRefitRounds);
            for (size_t first = 0; first < values.size(); first += quantizer.groupSize)
                addRefitErrors(quantizer, &values[first], expected.data());
            const DeviceArray<float> in(backend(), values);
            const DeviceArray<double> errors(backend(), std::vector(mostRefitRounds, 1.0));
            backend().measureRefit(
                quantizer, {reinterpret_cast<std::byte*>(in.data()), Scalar::F32, rows, width, width}, errors.data());
            const std::vector<double> actual = errors.download(0, mostRefitRounds);
            // The groups may be summed in any order.
            for (int round = 0; round < mostRefitRounds; ++round)
                KV_VERIFY_BELOW(std::abs(actual[round] / expected[round] - 1), 1e-12);
        }
    }
}

}  // namespace kvscope::testing
