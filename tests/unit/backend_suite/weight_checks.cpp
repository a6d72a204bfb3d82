#include <algorithm>
#include <deque>
#include <numeric>

#include "kernels/ggml_blocks.h"
#include "kernels/host_matrix.h"
#include "tests/unit/backend_suite/backend_suite.h"
#include "tests/unit/backend_suite/test_rows.h"

namespace kvscope::testing {
namespace {

constexpr int packedRows = 208;
constexpr int packedColumns = 160;

// Random cells in every layout. What the layouts mean is checked against outside code, in tests/outside.
class PackedSamples {
public:
    std::vector<HostMatrix> all() {
        using enum CellType;
        using enum PlaneOrder;
        for (int column = 0; column < packedColumns; ++column) m_groups.push_back(column * 7 % 3);
        const auto matrix = [&](WeightPlane codes, WeightPlane scales, WeightPlane zeros = {}, bool actOrder = false) {
            return HostMatrix(PackedWeights{packedRows, packedColumns, codes, scales, zeros, zeros.data ? 1 : 0, 0.5F,
                                            actOrder ? m_groups.data() : nullptr});
        };
        // Keeps every float far from infinity.
        constexpr uint8_t small = 0xbf;
        const size_t blockRowBytes = size_t{packedColumns} / ggmlRunValues * ggmlBlockOf(GgmlType::Q5_1).bytes;
        return {matrix(plane(E4m3, 8, Rows, 1, 1, small), plane(F32, 32, Rows, 128, 128, 0x3f)),
                matrix(plane(Signed, 8, Rows), plane(F16, 16, Rows, 1, packedColumns, small)),
                matrix(plane(E2m1, 4, Rows), plane(E4m3, 8, Rows, 1, 16, small)),
                matrix(plane(Unsigned, 4, Rows), plane(F16, 16, Rows, 1, 64, small),
                       plane(Unsigned, 4, ColumnWords, 1, 64)),
                matrix(plane(Unsigned, 4, RowWords), plane(F16, 16, Columns, 1, 64, small),
                       plane(Unsigned, 4, Columns, 1, 64), true),
                matrix(plane(Unsigned, 3, RowWords), plane(F16, 16, Columns, 1, 32, small)),
                matrix(plane(Unsigned, 4, AwqColumns), plane(F16, 16, Columns, 1, 32, small),
                       plane(Unsigned, 4, AwqColumns, 1, 32)),
                HostMatrix(HostTensor{bytes(size_t{2} * packedRows * packedColumns, small), Scalar::F16, packedColumns,
                                      packedRows})
                    .transposed(),
                HostMatrix(HostTensor{bytes(size_t{2} * packedRows * packedColumns, small), Scalar::F16, packedRows,
                                      packedColumns}),
                HostMatrix::ofGgmlBlocks(bytes(packedRows * blockRowBytes, small), GgmlType::Q5_1, packedRows,
                                         packedColumns, blockRowBytes)};
    }

private:
    const std::byte* bytes(size_t count, uint8_t mask) {
        std::vector<std::byte>& added = m_tensors.emplace_back(count);
        std::ranges::generate(added, [&] { return static_cast<std::byte>(m_engine() & mask); });
        return added.data();
    }

    WeightPlane plane(CellType type, int bits, PlaneOrder order, int rowsPerCell = 1, int columnsPerCell = 1,
                      uint8_t mask = 0xff) {
        int across = divideUp(packedRows, rowsPerCell);
        int along = divideUp(packedColumns, columnsPerCell);
        if (order != PlaneOrder::Rows && order != PlaneOrder::RowWords) std::swap(across, along);
        const bool inWords = order == PlaneOrder::RowWords || order == PlaneOrder::ColumnWords;
        const int lines = inWords ? divideUp(along * bits, 32) : across;
        const size_t lineBytes = inWords ? 4 * across : divideUp(along * bits, 8);
        return {bytes(lines * lineBytes, mask), type, order, bits, lines, lineBytes, rowsPerCell, columnsPerCell};
    }

    std::mt19937 m_engine{11};
    std::deque<std::vector<std::byte>> m_tensors;
    std::vector<int32_t> m_groups;
};

Table tableOfParts(std::span<const HostMatrix> parts) {
    Table table(0, packedColumns);
    for (const HostMatrix& part : parts) {
        table.values.append_range(part.values());
        table.rows += part.rows();
    }
    return table;
}

Table productOf(const Table& in, const Table& weights) {
    Table out(in.rows, weights.rows);
    for (int row = 0; row < in.rows; ++row) {
        for (int output = 0; output < weights.rows; ++output) {
            const auto own = in.values.begin() + ptrdiff_t{row} * in.columns;
            out.at(row, output) =
                std::inner_product(own, own + in.columns, weights.values.begin() + ptrdiff_t{output} * in.columns, 0.0);
        }
    }
    return out;
}

Table roundedInGroups(Table table, const GroupRounding& rounding) {
    const float limit = rounding.type == RoundedType::Int4 ? 7.5F : rounding.type == RoundedType::Int8 ? 127.5F : 448;
    const int group = rounding.group > 0 ? rounding.group : table.columns;
    for (int row = 0; row < table.rows && rounding.type != RoundedType::Kept; ++row) {
        for (int first = 0; first < table.columns; first += group) {
            const std::span values(&table.at(row, first), std::min(group, table.columns - first));
            const auto peak =
                static_cast<float>(std::abs(std::ranges::max(values, {}, [](double x) { return std::abs(x); })));
            const float scale = rounding.fixedScale > 0 ? rounding.fixedScale : peak / limit;
            for (double& value : values) {
                const float scaled = static_cast<float>(value) / scale;
                value = scale * (rounding.type == RoundedType::Fp8
                                     ? E4m3::decode(E4m3::encode(scaled))
                                     : std::clamp(std::nearbyint(scaled), -limit - 0.5F, limit - 0.5F));
            }
        }
    }
    return table;
}

// The worst over few rows and many, which take different kernels.
double worstProductError(Backend& backend, std::span<const HostMatrix> parts, const LinearPrecision& precision,
                         Scalar type) {
    std::mt19937 engine(12);
    const std::unique_ptr<Matrix> matrix = backend.loadMatrix(parts, {});
    const Table weights = roundedInGroups(tableOfParts(parts), precision.weights);
    double worst = 0;
    for (const int rows : {2, 27}) {
        const Table values = Table::random(rows, packedColumns, type, engine);
        const TestRows in(backend, type, values);
        const TestRows out(backend, Scalar::F32, rows, weights.rows);
        backend.project(in.view(), {*matrix, precision}, out.view());
        const double error =
            worstRowError(out.download(), productOf(roundedInGroups(values, precision.inputs), weights));
        if (std::isnan(error) || error > worst) worst = error;
    }
    return worst;
}

double productTolerance(Scalar type) {
    return 2 * roundingOf(type) + 32 * roundingOf(Scalar::F32);
}

}  // namespace

void BackendSuite::expandsPackedWeights() {
    PackedSamples samples;
    std::vector<int32_t> odd;
    for (int row = packedRows - 1; row > 0; row -= 2) odd.push_back(row);
    const std::vector<int32_t> tokens{103, 0, 9};
    const DeviceArray<int32_t> onDevice(backend(), tokens);
    for (const HostMatrix& whole : samples.all()) {
        const Table all = tableOfParts({&whole, 1});
        const std::array parts{whole.slice(131, 70), whole.slice(3, 5), whole.pickRows(odd).slice(1, 40)};
        QVERIFY(parts[0].values() == all.slice(131, 70).floats());
        QVERIFY(parts[2].slice(2, 1).values() == all.slice(odd[3], 1).floats());
        for (const Scalar type : computeTypes)
            KV_VERIFY_BELOW(worstProductError(backend(), parts, {}, type), productTolerance(type));

        const TestRows out(backend(), Scalar::F32, static_cast<int>(tokens.size()), packedColumns);
        backend().embed(*backend().loadMatrix(std::array{whole.pickRows(odd)}, {}), onDevice.data(), out.view());
        const Table entries = out.download();
        for (int row = 0; row < entries.rows; ++row)
            QVERIFY(entries.slice(row, 1).values == all.slice(odd[tokens[row]], 1).values);
    }
}

void BackendSuite::roundsWeightsAndInputs() {
    using enum RoundedType;
    PackedSamples samples;
    const std::vector<HostMatrix> all = samples.all();
    const std::array parts{all[1].slice(0, 40), all[8].slice(7, 33)};
    for (const LinearPrecision& precision : std::initializer_list<LinearPrecision>{
             {{Int8}, {Int8}}, {{Int4, 128}}, {{Fp8}, {Fp8, 64}}, {{}, {Int8, 0, 0.01F}}}) {
        for (const Scalar type : computeTypes)
            KV_VERIFY_BELOW(worstProductError(backend(), parts, precision, type), productTolerance(type));
    }
}

}  // namespace kvscope::testing
