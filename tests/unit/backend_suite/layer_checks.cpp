#include <numeric>

#include "kernels/host_matrix.h"
#include "kernels/layer_kernels.h"
#include "tests/unit/backend_suite/backend_suite.h"
#include "tests/unit/backend_suite/test_rows.h"

Q_DECLARE_METATYPE(kvscope::Scalar)

namespace kvscope::testing {
namespace {

constexpr Scalar weightTypes[] = {Scalar::F32, Scalar::F16, Scalar::Bf16};
constexpr float epsilon = 1e-2F;  // large enough to matter

// One rounding of the result, and what a few dozen roundings of f32 add up to.
double toleranceFor(Scalar result) {
    return roundingOf(result) + 32 * roundingOf(Scalar::F32);
}

void normalize(double* values, const Table& weight) {
    double squares = 0;
    for (int index = 0; index < weight.columns; ++index) squares += values[index] * values[index];
    const double factor = 1 / std::sqrt(squares / weight.columns + epsilon);
    for (int index = 0; index < weight.columns; ++index) values[index] *= factor * weight.at(0, index);
}

void rotatePairs(double* head, const Table& angles, int token) {
    const int pairs = angles.columns / 2;
    for (int pair = 0; pair < pairs; ++pair) {
        const double cosine = angles.at(token, pair);
        const double sine = angles.at(token, pairs + pair);
        const double low = head[pair];
        head[pair] = low * cosine - head[pairs + pair] * sine;
        head[pairs + pair] = head[pairs + pair] * cosine + low * sine;
    }
}

// Random weights in parts that lie apart, as a checkpoint has them.
class TestMatrix {
public:
    TestMatrix(Backend& backend, Scalar type, const std::vector<int>& partRows, int inputs, bool biased,
               std::mt19937& engine)
        : weights(Table::random(std::reduce(partRows.begin(), partRows.end()), inputs, type, engine,
                                1 / std::sqrt(inputs))),
          bias(Table::random(biased ? 1 : 0, weights.rows, Scalar::F32, engine)) {
        std::vector<HostMatrix> parts;
        int first = 0;
        for (const int rows : partRows) {
            parts.emplace_back(
                HostTensor{m_bytes.emplace_back(weights.slice(first, rows).bytesAs(type)).data(), type, rows, inputs});
            first += rows;
        }
        matrix = backend.loadMatrix(parts, bias.floats());
    }

    Table times(const Table& in) const {
        Table out(in.rows, weights.rows);
        for (int row = 0; row < out.rows; ++row) {
            for (int output = 0; output < out.columns; ++output) {
                double sum = bias.rows > 0 ? bias.at(0, output) : 0;
                for (int input = 0; input < in.columns; ++input) sum += in.at(row, input) * weights.at(output, input);
                out.at(row, output) = sum;
            }
        }
        return out;
    }

    Table weights;
    Table bias;
    std::unique_ptr<Matrix> matrix;

private:
    std::vector<std::vector<std::byte>> m_bytes;
};

Table gated(const Table& both) {
    Table out(both.rows, both.columns / 2);
    for (int row = 0; row < out.rows; ++row) {
        for (int column = 0; column < out.columns; ++column) {
            const double gate = both.at(row, column);
            out.at(row, column) = gate / (1 + std::exp(-gate)) * both.at(row, out.columns + column);
        }
    }
    return out;
}

}  // namespace

void BackendSuite::embedsTokens() {
    std::mt19937 engine(1);
    const std::vector<int32_t> tokens{49, 0, 7, 7, 23};
    const DeviceArray<int32_t> onDevice(backend(), tokens);
    for (const Scalar type : weightTypes) {
        for (const int width : {8, 72, 2056}) {
            const TestMatrix table(backend(), type, {50}, width, false, engine);
            const TestRows out(backend(), Scalar::F32, static_cast<int>(tokens.size()), width);
            backend().embed(*table.matrix, onDevice.data(), out.view());
            const Table rows = out.download();
            for (int row = 0; row < rows.rows; ++row) {
                QVERIFY(rows.slice(row, 1).values == table.weights.slice(tokens[row], 1).values);
            }
        }
    }
}

void BackendSuite::normalizesRows() {
    std::mt19937 engine(2);
    for (const Scalar type : computeTypes) {
        for (const auto& [rows, width] : {std::pair(1, 8), {3, 72}, {37, 576}, {2, 4104}}) {
            Table values = Table::random(rows, width, Scalar::F32, engine, 0.2);
            const Table weight = Table::random(1, width, Scalar::F32, engine);
            const TestRows in(backend(), Scalar::F32, values);
            const TestRows out(backend(), type, rows, width);
            const DeviceArray<float> onDevice(backend(), weight.floats());
            backend().rmsNorm(in.view(), onDevice.data(), epsilon, out.view());
            for (int row = 0; row < rows; ++row) normalize(&values.at(row, 0), weight);
            KV_VERIFY_BELOW(worstRowError(out.download(), values), toleranceFor(type));
        }
    }
}

void BackendSuite::rotatesHeads() {
    constexpr int queryHeads = 3;
    constexpr int heads = 5;
    constexpr int tokens = 7;
    std::mt19937 engine(3);
    for (const Scalar type : computeTypes) {
        for (const auto& [headDim, normed] :
             {std::pair(8, true), {40, false}, {64, false}, {80, true}, {128, true}, {256, false}, {512, true}}) {
            Table values = Table::random(3 * tokens, heads * headDim, type, engine, 0.2);
            const Table angles = Table::random(tokens, headDim, Scalar::F32, engine);
            const Table queryNorm = Table::random(normed ? 1 : 0, headDim, Scalar::F32, engine);
            const Table keyNorm = Table::random(normed ? 1 : 0, headDim, Scalar::F32, engine);
            const TestRows rows(backend(), type, values);
            const DeviceArray<float> onDevice[] = {
                {backend(), queryNorm.floats()}, {backend(), keyNorm.floats()}, {backend(), angles.floats()}};
            backend().rotate({rows.view(), queryHeads, headDim, onDevice[0].data(), onDevice[1].data(), epsilon,
                              onDevice[2].data(), tokens});
            for (int index = 0; index < values.rows * heads; ++index) {
                double* head = &values.at(index / heads, index % heads * headDim);
                if (normed) normalize(head, index % heads < queryHeads ? queryNorm : keyNorm);
                rotatePairs(head, angles, index / heads % tokens);
            }
            KV_VERIFY_BELOW(worstRowError(rows.download(), values), toleranceFor(type));
        }
    }
}

void BackendSuite::normalizesGroups() {
    std::mt19937 engine(8);
    for (const Scalar type : computeTypes) {
        for (const int width : {7, 24, 300}) {
            const Table weight = Table::random(1, width, Scalar::F32, engine);
            const Table gates = Table::random(5, 3 * width, type, engine);
            const Table added = Table::random(5, 3 * width, Scalar::F32, engine);
            Table expected = Table::random(5, 3 * width, type, engine);
            const DeviceArray<float> weights(backend(), weight.floats());
            const TestRows in(backend(), type, expected);
            const TestRows gate(backend(), type, gates);
            const TestRows sum(backend(), Scalar::F32, added);
            backend().layerKernels().normalize(
                {in.view(), sum.view(), width, weights.data(), epsilon, 0.5F, gate.view(), sum.view()});
            for (size_t at = 0; at < expected.values.size(); ++at) {
                if (at % width == 0) normalize(&expected.values[at], weight);
                const double opening = gates.values[at] / (1 + std::exp(-gates.values[at]));
                expected.values[at] = (expected.values[at] * opening + added.values[at]) / 2;
            }
            KV_VERIFY_BELOW(worstRowError(sum.download(), expected), toleranceFor(Scalar::F32));
        }
    }
}

void BackendSuite::rotatesPartsOfHeads() {
    std::mt19937 engine(9);
    constexpr int heads = 5;
    constexpr int headDim = 72;
    constexpr int tokens = 3;
    for (const Scalar type : computeTypes) {
        for (const auto& [pairs, neighbours] : {std::pair{3, false}, {32, false}, {3, true}, {36, true}}) {
            const Table angles = Table::random(tokens, 2 * pairs, Scalar::F32, engine);
            Table expected = Table::random(2 * tokens, heads * headDim, type, engine);
            const DeviceArray<float> table(backend(), angles.floats());
            const TestRows rows(backend(), type, expected);
            backend().layerKernels().rotatePart({rows.view(), heads, headDim, pairs, table.data(), tokens, neighbours});
            const auto channelOf = [&](int index) { return neighbours ? index % pairs * 2 + index / pairs : index; };
            std::vector<double> halves(2 * pairs);
            for (int row = 0; row < expected.rows; ++row) {
                for (int head = 0; head < heads; ++head) {
                    double* values = &expected.at(row, head * headDim);
                    for (int index = 0; index < 2 * pairs; ++index) halves[index] = values[channelOf(index)];
                    rotatePairs(halves.data(), angles, row % tokens);
                    for (int index = 0; index < 2 * pairs; ++index) values[channelOf(index)] = halves[index];
                }
            }
            KV_VERIFY_BELOW(worstRowError(rows.download(), expected), toleranceFor(type));
        }
    }
}

void BackendSuite::projects_data() {
    QTest::addColumn<Scalar>("type");
    QTest::addColumn<Scalar>("weightType");
    for (const Scalar type : computeTypes) {
        for (const Scalar weights : weightTypes) {
            QTest::addRow("%s rows, %s weights", nameOf(type), nameOf(weights)) << type << weights;
        }
    }
}

void BackendSuite::projects() {
    QFETCH(Scalar, type);
    QFETCH(Scalar, weightType);
    // A back end may round the weights to the type of the rows, and both halves of a gate before it joins them.
    const double weightError = type == Scalar::Bf16 && weightType != Scalar::Bf16 ? roundingOf(type) : 0;
    struct Shape {
        int rows;
        int inputs;
        int outputs;
    };
    std::mt19937 engine(4);
    bool biased = false;
    for (const auto& [rows, inputs, outputs] :
         {Shape{1, 64, 48}, {2, 8, 40}, {6, 72, 257}, {7, 100, 50}, {13, 576, 72}, {33, 100, 203}, {401, 40, 136}}) {
        biased = !biased;
        const Table values = Table::random(rows, inputs, type, engine);
        const TestRows in(backend(), type, values);

        const TestMatrix stacked(backend(), weightType, {outputs - 24, 16, 8}, inputs, biased, engine);
        Table expected = stacked.times(values);
        for (const Scalar result : {type, Scalar::F32}) {
            const TestRows out(backend(), result, rows, outputs);
            backend().project(in.view(), *stacked.matrix, out.view());
            KV_VERIFY_BELOW(worstRowError(out.download(), expected), toleranceFor(result) + weightError);
        }

        const Table before = Table::random(rows, outputs, Scalar::F32, engine);
        const TestRows residual(backend(), Scalar::F32, before);
        backend().projectAndAdd(in.view(), *stacked.matrix, residual.view());
        std::ranges::transform(expected.values, before.values, expected.values.begin(), std::plus());
        KV_VERIFY_BELOW(worstRowError(residual.download(), expected), toleranceFor(Scalar::F32) + weightError);

        const TestMatrix gateAndUp(backend(), weightType, {outputs, outputs}, inputs, biased, engine);
        const TestRows out(backend(), type, rows, outputs);
        backend().projectGated(in.view(), *gateAndUp.matrix, out.view());
        KV_VERIFY_BELOW(worstRowError(out.download(), gated(gateAndUp.times(values))),
                        3 * toleranceFor(type) + weightError);
    }
}

}  // namespace kvscope::testing
