#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "kernels/layer_kernels.h"
#include "tests/unit/backend_suite/backend_suite.h"
#include "tests/unit/backend_suite/test_rows.h"

namespace kvscope::testing {
namespace {

constexpr double f32Tolerance = 4e-6;

double logistic(double x) {
    return 1 / (1 + std::exp(-x));
}

double opened(const Gating& gating, double gate, double up) {
    if (gating.activation == Activation::Silu) return gate * logistic(gate) * up;
    if (gating.activation == Activation::Sigmoid) return logistic(gate) * up;
    if (gating.activation == Activation::Gelu)
        return gate / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (gate + 0.044715 * std::pow(gate, 3)))) * up;
    gate = std::min<double>(gate, gating.limit);
    return gate * logistic(gating.steepness * gate) * (std::clamp<double>(up, -gating.limit, gating.limit) + 1);
}

std::vector<int> bestFirst(const std::vector<double>& values) {
    std::vector<int> order(values.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int index) { return values[index]; });
    return order;
}

std::vector<ExpertChoice> chosenBy(const Routing& routing, std::vector<double> scores, const Table& bias) {
    for (double& score : scores) score = routing.sigmoid ? logistic(score) : std::exp(score);
    const double all = routing.sigmoid ? 1 : std::reduce(scores.begin(), scores.end());
    std::vector<double> ranks;
    for (double& score : scores) ranks.push_back((score /= all) + bias.values[ranks.size()]);

    const ptrdiff_t size = routing.experts / routing.groups;
    std::vector<double> groups;
    for (auto first = ranks.begin(); first != ranks.end(); first += size) {
        std::vector<double> own(first, first + size);
        std::ranges::sort(own, std::greater());
        groups.push_back(std::reduce(own.begin(), own.begin() + routing.groupBest));
    }
    const std::vector<int> groupOrder = bestFirst(groups);
    for (int place = routing.keptGroups; place < routing.groups; ++place)
        std::fill_n(ranks.begin() + groupOrder[place] * size, size, -INFINITY);

    std::vector<int> order = bestFirst(ranks);
    order.resize(routing.chosen);
    double total = 0;
    for (const int expert : order) total += scores[expert];
    std::vector<ExpertChoice> choices;
    for (const int expert : order)
        choices.push_back(
            {expert, static_cast<float>(scores[expert] / (routing.normalizes ? total : 1) * routing.scale)});
    return choices;
}

// One value head, token by token. The outputs take the place of the values.
void applyRuleToHead(const DeltaShape& shape, int head, Table& rows, const Table& rates, double decayRate,
                     double bias) {
    Table state(shape.keyDim, shape.valueDim);
    for (int token = 0; token < rows.rows; ++token) {
        const double* query = &rows.at(token, shape.keyHeadOf(head) * shape.keyDim);
        const double* key = query + shape.keyWidth();
        const double decay =
            std::exp(decayRate * std::log1p(std::exp(rates.at(token, shape.valueHeads + head) + bias)));
        for (int column = 0; column < shape.valueDim; ++column) {
            double& value = rows.at(token, 2 * shape.keyWidth() + head * shape.valueDim + column);
            for (int row = 0; row < shape.keyDim; ++row) value -= key[row] * (state.at(row, column) *= decay);
            const double written = std::exchange(value, 0) * logistic(rates.at(token, head));
            for (int row = 0; row < shape.keyDim; ++row)
                value += query[row] * (state.at(row, column) += key[row] * written);
        }
    }
}

Table convolvedBy(const Table& filters, const Table& inputs) {
    Table out(inputs.rows, inputs.columns);
    for (int token = 0; token < inputs.rows; ++token) {
        for (int column = 0; column < inputs.columns; ++column) {
            double sum = 0;
            for (int back = 0; back < filters.rows && back <= token; ++back)
                sum += filters.at(filters.rows - 1 - back, column) * inputs.at(token - back, column);
            out.at(token, column) = sum * logistic(sum);
        }
    }
    return out;
}

}  // namespace

void BackendSuite::opensGates() {
    std::mt19937 engine(1);
    for (const Scalar type : computeTypes) {
        for (const Gating gating : {Gating{Activation::Silu},
                                    {Activation::Gelu},
                                    {Activation::Sigmoid},
                                    {Activation::ClampedSilu, 1.702F, 2}}) {
            for (const int gateWidth : {1, 2051}) {
                Table gates = Table::random(3, gateWidth, type, engine, gateWidth == 1 ? 1 : 4);
                gates.values.back() = gateWidth == 1 ? 256 : -256;
                Table expected = Table::random(3, 2051, type, engine, 2);
                const TestRows gate(backend(), type, gates);
                const TestRows up(backend(), type, expected);
                backend().layerKernels().gate({gating, gate.view(), up.view(), up.view()});
                for (int at = 0; double& value : expected.values) {
                    value = opened(gating, gates.at(at / 2051, at % 2051 % gateWidth), value);
                    ++at;
                }
                KV_VERIFY_BELOW(worstRowError(up.download(), expected), roundingOf(type) + f32Tolerance);
            }
        }
    }
}

void BackendSuite::scalesAndCapsRows() {
    std::mt19937 engine(2);
    for (const float cap : {0.0F, 30.0F}) {
        Table expected = Table::random(3, 2051, Scalar::F32, engine, 40);
        expected.values.front() = 1e6;
        const TestRows rows(backend(), Scalar::F32, expected);
        backend().layerKernels().scale(rows.view(), 0.75F, cap);
        for (double& value : expected.values) value = cap == 0 ? 0.75 * value : cap * std::tanh(0.75 * value / cap);
        KV_VERIFY_BELOW(worstRowError(rows.download(), expected), f32Tolerance);
    }
}

void BackendSuite::choosesExperts() {
    std::mt19937 engine(3);
    constexpr int rows = 9;
    for (const Routing routing :
         {Routing{4, 4}, {130, 7, false}, {96, 6, true, true, 8, 3, 2, 2.5F}, {40, 3, false, false, 4, 2}}) {
        Table logits = Table::random(rows, routing.experts, Scalar::F32, engine);
        std::fill_n(&logits.at(rows - 1, 0), routing.experts, NAN);
        const Table bias = Table::random(1, routing.experts, Scalar::F32, engine, routing.sigmoid ? 0.3 : 0);
        const std::vector<float> scales = Table::random(1, routing.experts, Scalar::F32, engine).floats();
        const TestRows onDevice(backend(), Scalar::F32, logits);
        const DeviceArray<float> biases(backend(), bias.floats());
        const DeviceArray<float> factors(backend(), scales);
        const DeviceArray<ExpertChoice> choices(backend(), size_t{rows} * routing.chosen);
        backend().layerKernels().chooseExperts(
            {routing, onDevice.view(), routing.sigmoid ? biases.data() : nullptr, factors.data(), choices.data()});
        const auto foundIn = [&](size_t row) { return choices.download(row * routing.chosen, routing.chosen); };
        for (int row = 0; row + 1 < rows; ++row) {
            const std::vector<ExpertChoice> found = foundIn(row);
            for (int rank = 0; const auto [expert, weight] : chosenBy(routing, logits.slice(row, 1).values, bias)) {
                QCOMPARE(found[rank].index, expert);
                KV_VERIFY_BELOW(std::abs(found[rank++].weight / (weight * scales[expert]) - 1), f32Tolerance);
            }
        }
        std::set<int> ofNan;
        for (const auto [expert, weight] : foundIn(rows - 1)) {
            QVERIFY(expert >= 0 && expert < routing.experts && std::isnan(weight) && ofNan.insert(expert).second);
        }
    }
}

void BackendSuite::picksRowsAndAddsExperts() {
    std::mt19937 engine(4);
    const Table source = Table::random(3, 37, Scalar::Bf16, engine);
    const TestRows from(backend(), Scalar::Bf16, source);
    const TestRows outputs(backend(), Scalar::F32, 2, 37);
    const DeviceArray<int32_t> indices(backend(), std::vector<int32_t>{2, 0});
    backend().layerKernels().pickRows(from.view(), indices.data(), outputs.view());
    const DeviceArray<ExpertChoice> choices(backend(), std::vector<ExpertChoice>{{6, 2}, {5, -3}, {4, 9}, {7, 9}});
    for (const bool clears : {false, true}) {
        Table expected = Table::random(2, 37, Scalar::F32, engine);
        const TestRows sums(backend(), Scalar::F32, expected);
        backend().layerKernels().addExperts({outputs.view(), 5, choices.data(), 2, sums.view(), clears});
        if (clears) std::ranges::fill(expected.values, 0);
        for (int column = 0; column < 37; ++column)
            expected.at(0, column) += 2 * source.at(0, column) - 3 * source.at(2, column);
        KV_VERIFY_BELOW(worstRowError(sums.download(), expected), f32Tolerance);
    }
}

// Two sequences take the same tokens, cut into calls that end inside chunks and inside the convolution's reach.
void BackendSuite::followsTheDeltaRule() {
    std::mt19937 engine(5);
    constexpr int tokens = 75;
    for (const DeltaShape shape : {DeltaShape{2, 4, 32, 16, 4}, {1, 1, 144, 144, 1}, {2, 4, 16, 48, 3, true}}) {
        const Scalar type = shape.taps == 4 ? Scalar::Bf16 : Scalar::F32;
        const int width = shape.convolvedWidth();
        const Table inputs = Table::random(tokens, width, type, engine, 1.5 / std::sqrt(shape.keyDim * shape.taps));
        const Table rates = Table::random(tokens, 2 * shape.valueHeads, type, engine, 2);
        const Table filters = Table::random(shape.taps, width, Scalar::F32, engine);
        const std::vector<float> decayRates{-0.01F, -0.3F, -2, -40};
        const std::vector<float> stepBiases{0.5F, -1, 0, 2};
        Table expected = convolvedBy(filters, inputs);
        for (int head = 0; head < shape.valueHeads; ++head)
            applyRuleToHead(shape, head, expected, rates, decayRates[head], stepBiases[head]);

        const auto twice = [](Table table) {
            table.values.append_range(std::vector(table.values));
            table.rows *= 2;
            return table;
        };
        const TestRows in(backend(), type, twice(inputs));
        const TestRows rateRows(backend(), type, twice(rates));
        const TestRows out(backend(), Scalar::F32, 2 * tokens, width);
        const DeviceArray<float> taps(backend(), filters.floats());
        const DeviceArray<float> decays(backend(), decayRates);
        const DeviceArray<float> biases(backend(), stepBiases);
        const DeviceArray<float> states(backend(), 2 * shape.stateValues());
        std::array runs{DeltaRun{states.data(), 0}, DeltaRun{states.data() + shape.stateValues(), tokens}};
        for (const auto& [first, second] : {std::pair(37, 2), {1, 1}, {2, 64}, {35, 8}}) {
            runs[0].firstRow += std::exchange(runs[0].rows, first);
            runs[1].firstRow += std::exchange(runs[1].rows, second);
            const DeviceArray<DeltaRun> onDevice(backend(), runs);
            const DeltaCall call{
                shape,         in.view(),       out.view(), rateRows.view(),        taps.data(), decays.data(),
                biases.data(), onDevice.data(), 2,          std::max(first, second)};
            backend().layerKernels().convolve(call);
            backend().layerKernels().applyDeltaRule(call);
        }
        const auto outputsOf = [&](Table table) {
            for (int row = 0; row < table.rows; ++row) std::fill_n(&table.at(row, 0), 2 * shape.keyWidth(), 0);
            return table;
        };
        KV_VERIFY_BELOW(worstRowError(outputsOf(out.download()), outputsOf(twice(expected))), 10 * f32Tolerance);
    }
}

}  // namespace kvscope::testing
