#include <numeric>

#include "tests/unit/backend_suite/backend_suite.h"
#include "tests/unit/backend_suite/reference_cache.h"

namespace kvscope::testing {
namespace {

void applyButterflies(std::span<float> values, size_t size) {
    for (size_t distance = 1; distance < size; distance *= 2) {
        for (size_t index = 0; index < values.size(); ++index) {
            if ((index & distance) != 0) continue;
            const float sum = values[index] + values[index + distance];
            values[index + distance] = values[index] - values[index + distance];
            values[index] = sum;
        }
    }
}

Table turned(const Table& in, const TurnCall& call, std::span<const float> centre) {
    Table out(in.rows, in.columns);
    for (int row = 0; row < in.rows; ++row) {
        std::vector<float> values = in.slice(row, 1).floats();
        for (int column = 0; column < in.columns && !call.inverse; ++column) {
            if (!centre.empty()) values[column] -= centre[column];
            values[column] *= call.rotation.sign(column % call.headDim);
        }
        applyButterflies(values, call.rotation.size);
        for (int column = 0; column < in.columns; ++column) {
            float value = values[column] * call.rotation.factor;
            if (call.inverse) value *= call.rotation.sign(column % call.headDim);
            if (call.inverse && !centre.empty()) value += centre[column];
            out.at(row, column) = roundTo(call.out.type, roundTo(call.roundedTo, value));
        }
    }
    return out;
}

}  // namespace

void BackendSuite::turnsRows() {
    std::mt19937 engine(11);
    const auto coin = [&] { return engine() % 2 == 0; };
    for (const auto& [rows, heads, headDim] : {std::array{1, 1, 8},
                                               {35, 3, 40},
                                               {18, 5, 96},
                                               {67, 3, 64},
                                               {3, 33, 128},
                                               {20, 1, 256},
                                               {5, 2, 512},
                                               {5, 2, latentHeadDim}}) {
        for (int size = 1; headDim % size == 0; size *= 2) {
            for (const bool inverse : {false, true}) {
                for (const Scalar roundedTo : {Scalar::F32, Scalar::F16, Scalar::Bf16}) {
                    const Scalar type = computeTypes[engine() % 2];
                    const Table values = awkwardTokens(rows, heads * headDim, type, engine)[Keys];
                    const auto centre = Table::random(coin() ? 1 : 0, values.columns, Scalar::F32, engine).floats();
                    const DeviceArray<float> deviceCentre(backend(), centre);
                    const TestRows in(backend(), type, values);
                    const TestRows apart(backend(), computeTypes[engine() % 2], rows, values.columns);
                    const TestRows& out = coin() ? in : apart;
                    TurnCall call{in.view(), out.view(),          headDim,  {.size = size},
                                  inverse,   deviceCentre.data(), roundedTo};
                    if (coin()) call.rotation.factor = 1 / std::sqrt(static_cast<float>(size));
                    if (size > 1 && coin()) std::ranges::generate(call.rotation.negated, std::ref(engine));
                    backend().turn(call);
                    QVERIFY2(identical(out.download(), turned(values, call, centre)),
                             qPrintable(QString("%1 of %2").arg(size).arg(headDim)));
                }
            }
        }
    }
}

// Entry (i, j) of Sylvester's matrix is -1 where i and j share an odd number of bits.
void BackendSuite::turnsBySylvestersMatrix() {
    constexpr int size = 128;
    Table units(size, size);
    for (int index = 0; index < size; ++index) units.at(index, index) = 1;
    const TestRows rows(backend(), Scalar::F32, units);
    backend().turn({.in = rows.view(), .out = rows.view(), .headDim = size, .rotation = {.size = size}});
    const Table matrix = rows.download();
    for (unsigned index = 0; index < size * size; ++index) {
        QCOMPARE(matrix.values[index], std::popcount(index / size & index % size) % 2 == 0 ? 1.0 : -1.0);
    }
}

void BackendSuite::regroupsRows() {
    constexpr int margin = 64;
    const Regrouping shapes[] = {
        {Grouping::Channels, 32, 5, 2, 64},  {Grouping::Tokens, 32, 32, 1, 32},   {Grouping::Tokens, 32, 96, 3, 64},
        {Grouping::Tokens, 16, 48, 2, 80},   {Grouping::Tokens, 64, 128, 2, 256}, {Grouping::Strided, 64, 1, 1, 64},
        {Grouping::Strided, 64, 131, 3, 64}, {Grouping::Strided, 32, 7, 5, 96},   {Grouping::Strided, 16, 300, 2, 128}};
    for (const Regrouping& shape : shapes) {
        const int width = shape.heads * shape.headDim;
        const int count = shape.tokens * width;
        std::vector<float> original(count + margin);
        std::iota(original.begin(), original.begin() + count, 1.0F);
        std::vector<float> stored(original.size());
        for (int index = 0; index < count; ++index)
            stored[index] = original[shape.originOf(index / width, index % width)];
        const auto rowsOf = [&](const DeviceArray<float>& array) {
            return Rows{reinterpret_cast<std::byte*>(array.data()), Scalar::F32, shape.tokens, width, width};
        };
        for (const bool restores : {false, true}) {
            const DeviceArray<float> from(backend(), restores ? stored : original);
            const DeviceArray<float> to(backend(), original.size());
            backend().regroup(shape, rowsOf(restores ? to : from), rowsOf(restores ? from : to), restores);
            QVERIFY(to.download(0, original.size()) == (restores ? original : stored));
        }
    }
}

void BackendSuite::blendsParts() {
    std::mt19937 engine(12);
    for (const auto& [rows, heads, headDim] : {std::array{1, 2, 8}, {37, 9, 64}, {5, 3, 40}, {70, 2, 512}}) {
        std::array outputs{Table::random(rows, heads * headDim, Scalar::F32, engine),
                           Table::random(rows, heads * headDim, Scalar::F32, engine)};
        std::array weights{Table::random(rows, heads, Scalar::F32, engine, 3),
                           Table::random(rows, heads, Scalar::F32, engine, 3)};
        Table expected(rows, heads * headDim);
        Table expectedWeights(rows, heads);
        for (int index = 0; index < rows * heads; ++index) {
            // In turn: nothing amiss; the first, the second or both parts saw nothing; weights beyond f32's range.
            const int kind = index % 7;
            for (int part = 0; part < 2; ++part) {
                double& weight = weights[part].values[index];
                if (kind > 3) weight = static_cast<float>(weight + (kind == 4 || kind == 5 + part ? 200 : -200));
                if (kind != 1 + part && kind != 3) continue;
                weight = -INFINITY;
                std::fill_n(&outputs[part].values[size_t{1} * index * headDim], headDim, 0);
            }
            const std::array shares{std::exp2(weights[0].values[index]), std::exp2(weights[1].values[index])};
            const double total = shares[0] + shares[1];
            expectedWeights.values[index] = std::log2(total);
            for (int at = index * headDim; at < (index + 1) * headDim && total > 0; ++at) {
                expected.values[at] = (shares[0] * outputs[0].values[at] + shares[1] * outputs[1].values[at]) / total;
            }
        }
        for (const auto& [type, inPlace] :
             {std::pair(Scalar::F32, true), {Scalar::F32, false}, {Scalar::Bf16, false}}) {
            const TestRows sum(backend(), Scalar::F32, outputs[0]);
            const TestRows added(backend(), Scalar::F32, outputs[1]);
            const TestRows apart(backend(), type, rows, expected.columns);
            const TestRows& out = inPlace ? sum : apart;
            const DeviceArray<float> sumWeights(backend(), weights[0].floats());
            const DeviceArray<float> addedWeights(backend(), weights[1].floats());
            backend().blend({sum.view(), sumWeights.data()}, {added.view(), addedWeights.data()}, heads, out.view());
            KV_VERIFY_BELOW(worstRowError(out.download(), expected), roundingOf(type) + 1e-6);
            // A float near 200 has steps of 1.5e-5.
            KV_VERIFY_BELOW(worstDifference(sumWeights.download(0, expectedWeights.values.size()), expectedWeights),
                            3e-5);
        }
    }
}

void BackendSuite::addsSinks() {
    std::mt19937 engine(13);
    constexpr float scale = 0.25F;
    for (const auto& [rows, heads, kvHeads, headDim] : {std::array{1, 2, 2, 8}, {37, 12, 3, 64}, {5, 3, 1, 40}}) {
        const Table attended = Table::random(rows, heads * headDim, Scalar::F32, engine);
        const Table queries = Table::random(rows, heads * headDim, Scalar::Bf16, engine);
        const Table weights = Table::random(rows, heads, Scalar::F32, engine, 3);
        const Table logits = Table::random(1, heads, Scalar::F32, engine, 2);
        const Table centre = Table::random(kvHeads, headDim, Scalar::F32, engine);
        for (const auto& [type, centred] : {std::pair(Scalar::F32, false), {Scalar::F32, true}, {Scalar::Bf16, true}}) {
            Table expected = attended;
            for (int index = 0; index < rows * heads; ++index) {
                const int head = index % heads;
                double shift = 0;
                for (int channel = 0; centred && channel < headDim; ++channel)
                    shift +=
                        scale * queries.values[index * headDim + channel] * centre.at(head * kvHeads / heads, channel);
                const double ofTokens = std::exp2(weights.values[index]) * std::exp(shift);
                for (int at = index * headDim; at < (index + 1) * headDim; ++at)
                    expected.values[at] *= ofTokens / (ofTokens + std::exp(logits.values[head]));
            }
            const TestRows given(backend(), Scalar::F32, attended);
            const TestRows asked(backend(), Scalar::Bf16, queries);
            const TestRows apart(backend(), type, rows, expected.columns);
            const TestRows& out = centred ? apart : given;
            const DeviceArray<float> weightsThere(backend(), weights.floats());
            const DeviceArray<float> logitsThere(backend(), logits.floats());
            const DeviceArray<float> centreThere(backend(), centre.floats());
            backend().addSinks({given.view(), weightsThere.data(), logitsThere.data(), heads, kvHeads,
                                centred ? centreThere.data() : nullptr, asked.view(), scale, out.view()});
            KV_VERIFY_BELOW(worstRowError(out.download(), expected), roundingOf(type) + 1e-5);
        }
    }
}

}  // namespace kvscope::testing
