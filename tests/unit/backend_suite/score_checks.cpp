#include <numeric>

#include "tests/unit/backend_suite/backend_suite.h"
#include "tests/unit/backend_suite/test_rows.h"

namespace kvscope::testing {
namespace {

std::vector<double> logSoftmax(const Table& logits, int row) {
    std::vector<double> values = logits.slice(row, 1).values;
    const double peak = std::ranges::max(values);
    double total = 0;
    for (const double value : values) total += std::exp(value - peak);
    for (double& value : values) value -= peak + std::log(total);
    return values;
}

std::vector<TokenScore> scoreOn(Backend& backend, const Table& logits, const std::vector<int32_t>& targets) {
    const TestRows rows(backend, Scalar::F32, logits);
    const DeviceArray<int32_t> onDevice(backend, targets);
    const DeviceArray<TokenScore> scores(backend, logits.rows);
    backend.score(rows.view(), logits.rows / static_cast<int>(targets.size()), onDevice.data(), scores.data());
    return scores.download(0, logits.rows);
}

}  // namespace

void BackendSuite::scoresLogits_data() {
    QTest::addColumn<int>("vocabulary");
    for (const int vocabulary : {candidateCount, 17, 1000, 49157}) QTest::addRow("%d", vocabulary) << vocabulary;
}

void BackendSuite::scoresLogits() {
    QFETCH(int, vocabulary);
    const std::vector<int32_t> targets{0, vocabulary - 1, 3};
    const auto positions = static_cast<int>(targets.size());
    const std::vector<double> laneNoise{0, 0, 1e-3, 0.1, 30};
    std::mt19937 engine(11);
    // Logits of bf16 have many ties. A lane that is shifted as a whole predicts the same.
    const Table first = Table::random(positions, vocabulary, Scalar::Bf16, engine, 3);
    Table logits = Table::random(positions * static_cast<int>(laneNoise.size()), vocabulary, Scalar::F32, engine);
    for (int row = 0; row < logits.rows; ++row) {
        const int lane = row / positions;
        for (int id = 0; id < vocabulary; ++id) {
            const double shared = row % positions == 1 ? std::min(first.at(1, id), 2.0) : first.at(row % positions, id);
            logits.at(row, id) = shared + laneNoise[lane] * logits.at(row, id) + (lane == 3 ? 100 : 0);
        }
    }
    logits.roundTo(Scalar::F32);

    const std::vector<TokenScore> scores = scoreOn(backend(), logits, targets);
    for (int row = 0; row < logits.rows; ++row) {
        const std::vector<double> p = logSoftmax(logits, row % positions);
        const std::vector<double> q = logSoftmax(logits, row);
        double kl = 0;
        for (int id = 0; id < vocabulary; ++id) kl += std::exp(p[id]) * (p[id] - q[id]);
        // Rounding a log ratio by d, some 1e-6, moves the KL by at most d * sqrt(2 KL) + d^2.
        KV_VERIFY_BELOW(std::abs(scores[row].kl - kl), 1e-4 * kl + 3e-6 * std::sqrt(std::abs(kl)) + 1e-11);

        const auto errorOf = [&](float actual, int id) { return std::abs(actual - q[id]) / (1 + std::abs(q[id])); };
        KV_VERIFY_BELOW(errorOf(scores[row].targetLogProbability, targets[row % positions]), 1e-5);
        std::vector<int32_t> order(vocabulary);
        std::iota(order.begin(), order.end(), 0);
        std::ranges::partial_sort(order, order.begin() + candidateCount, {},
                                  [&](int id) { return std::pair(-logits.at(row, id), id); });
        for (int place = 0; place < candidateCount; ++place) {
            QCOMPARE(scores[row].candidates[place], order[place]);
            KV_VERIFY_BELOW(errorOf(scores[row].candidateLogProbabilities[place], order[place]), 1e-5);
        }
    }
}

void BackendSuite::scoresNonFiniteLogitsAsNan() {
    constexpr int vocabulary = 101;
    std::mt19937 engine(12);
    for (const double bad : {NAN, INFINITY, -INFINITY}) {
        for (const int id : {0, 50, vocabulary - 1}) {
            // Three lanes at two positions: the second lane fails at the first position, the first at the second.
            Table logits = Table::random(6, vocabulary, Scalar::F32, engine);
            logits.at(2, id) = logits.at(1, id) = bad;
            const std::vector<TokenScore> scores = scoreOn(backend(), logits, {7, 7});
            for (int row = 0; row < logits.rows; ++row) {
                QCOMPARE(std::isnan(scores[row].targetLogProbability), row == 1 || row == 2);
                QCOMPARE(std::isnan(scores[row].kl), row % 2 == 1 || row == 2);
                for (const int32_t candidate : scores[row].candidates)
                    QVERIFY(candidate >= 0 && candidate < vocabulary);
            }
        }
    }
}

void BackendSuite::sumsErrors() {
    std::mt19937 engine(13);
    for (const auto& [rows, groups, width] : {std::tuple(1, 1, 8), {70, 3, 64}, {33, 2, 280}}) {
        const Table reference = Table::random(rows, groups * width, Scalar::F32, engine);
        Table other = Table::random(rows, groups * width, Scalar::F32, engine, 1e-3);
        std::ranges::transform(other.values, reference.values, other.values.begin(), std::plus());
        other.roundTo(Scalar::F32);
        std::vector<ErrorSums> expected(groups, {2, 1e-6});
        const DeviceArray<ErrorSums> sums(backend(), expected);
        const TestRows onDevice[] = {{backend(), Scalar::F32, reference}, {backend(), Scalar::F32, other}};
        backend().sumErrors(onDevice[0].view(), onDevice[1].view(), groups, sums.data());
        for (size_t index = 0; index < reference.values.size(); ++index) {
            ErrorSums& group = expected[index / width % groups];
            group.signal += std::pow(reference.values[index], 2);
            group.noise += std::pow(other.values[index] - reference.values[index], 2);
        }
        const std::vector<ErrorSums> actual = sums.download(0, groups);
        for (int group = 0; group < groups; ++group) {
            KV_VERIFY_BELOW(std::abs(actual[group].signal / expected[group].signal - 1), 1e-5);
            KV_VERIFY_BELOW(std::abs(actual[group].noise / expected[group].noise - 1), 1e-5);
        }
    }
}

}  // namespace kvscope::testing
