#include <rapidcheck.h>

#include <QTest>
#include <set>

#include "engine/records/metrics.h"
#include "engine/records/worker_request.h"
#include "tests/unit/records/sample_run.h"
#include "tests/unit/refusal.h"

using namespace kvscope;

namespace {

// Whether the record is taken as it is, and refused with the reason after `change`.
template <typename T>
bool refuses(T record, void (*change)(std::type_identity_t<T>&), const char* reason) {
    RunResults run;
    if (!std::is_same_v<T, RunStart>) run.add(sample::start());
    RunResults(run).add(record);
    change(record);
    return refusalOf([&] { run.add(record); }).contains(reason);
}

double figure(std::string_view key, const HeadStats& head, int lane = 1) {
    const auto metric = std::ranges::find(headMetrics(), key, &HeadMetric::key);
    if (metric == headMetrics().end()) throw std::out_of_range(std::string(key));
    return metric->of(head, sample::start().lanes[lane].sides);
}

}  // namespace

class RunResultsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void statisticsAddUp() {
        LayerStats later = sample::layerStats();
        later.heads[0].sides[Keys] = {100,   1, 2, 3, {0x180}, {138, {7, 0, 1}}, {{0.25F, 1, 3, 4}, {9, 9, 9, 1}},
                                      {5, 6}};
        LayerValues higher = sample::layerValues();
        higher.heads[0][Keys].channelPeaks = {0, 9, 0};
        const RunResults run =
            sample::resultsOf({sample::start(), sample::layerStats(), later, sample::layerValues(), higher});

        const SideStats& keys = run.stats[1][0].heads.at(0).sides[Keys];
        QCOMPARE(std::tuple(keys.values, keys.saturated, keys.flushed, keys.nonFinite), std::tuple(300U, 3U, 52U, 4U));
        QCOMPARE(keys.codesUsed[0], 0x1ffU);
        QCOMPARE(keys.scales.firstBin, 138);
        QCOMPARE(keys.scales.counts, (std::vector<uint64_t>{7, 0, 2, 2}));
        const Fold& fold = keys.scalesByPosition.at(0);
        QCOMPARE(std::tuple(fold.lowest, fold.highest, fold.sum, fold.count), std::tuple(0.25F, 2.0F, 5.5F, 6U));
        QCOMPARE(std::tuple(keys.error.signal, keys.error.noise), std::tuple(1005.0, 16.0));
        QCOMPARE(run.values[0].heads.at(0)[Keys].channelPeaks, (std::vector<float>{1, 9, 3}));
        QVERIFY(run.stats[0][0].heads.empty() && run.values[1].heads.empty());
    }

    void histogramsMergeAsIfUntrimmed() {
        QVERIFY(rc::check([](const std::vector<std::pair<uint8_t, std::vector<uint64_t>>>& parts) {
            Histogram total;
            std::vector<uint64_t> missing(512);
            for (const auto& [firstBin, counts] : parts) {
                merge(total, {firstBin, counts});
                for (size_t bin = 0; bin < counts.size(); ++bin) missing.at(firstBin + bin) += counts[bin];
            }
            for (size_t bin = 0; bin < total.counts.size(); ++bin)
                missing.at(total.firstBin + bin) -= total.counts[bin];
            RC_ASSERT(std::ranges::count(missing, 0) == 512);
        }));
    }

    void joinsAWindowsScoresAndKernelTimes() {
        RunResults run = sample::resultsOf(sample::records());
        run.add(sample::decodeTime(1));
        QCOMPARE(run.scores.size(), 2U);
        QCOMPARE(run.scores[0].lanes[1].kl, (std::vector{0.25F, 0.5F, 1.5F}));
        QCOMPARE(run.scores[0].lanes[1].candidates.at(10), 60);
        QCOMPARE(run.kernels[1].size(), 2U);
        QCOMPARE(run.kernels[1][1].calls, 4);
    }

    void aCopySharesItsBulkAndNeverChanges() {
        RunResults run = sample::resultsOf(sample::records());
        const RunResults copy = run;
        const auto scalesOf = [](const RunResults& each) {
            return each.stats[1][0].heads[0].sides[Keys].scalesByPosition;
        };
        QCOMPARE(scalesOf(copy).data(), scalesOf(run).data());
        run.add(sample::layerStats());
        run.add(sample::scores(1, 5, {{0}, {1}}));
        QCOMPARE(std::pair(scalesOf(copy)[0].count, scalesOf(run)[0].count), std::pair(2U, 4U));
        QCOMPARE(copy.scores[1].lanes[0].candidates.size(), 5U);
        QCOMPARE(run.scores[1].lanes[0].candidates.size(), 10U);
    }

    void keepsTheWorstHeadsHoweverManyAreFetched() {
        RunStart start = sample::start({"bf16"}, stretchTokens, 100);
        start.layers[0].headDim = 512;
        RunResults run = sample::resultsOf({start});
        HeadTensor tensor;
        tensor.storage.resize(stretchTokens);
        tensor.codes.resize(size_t{stretchTokens} * 512);
        tensor.originals = tensor.dequantized = tensor.levels = std::vector<float>(tensor.codes.size());
        for (; tensor.window < start.windows; ++tensor.window) {
            tensor.worst = tensor.window == 0;
            run.add(tensor);
        }
        const auto holds = [&](int window) { return run.tensor(0, 0, 0, Keys, window, 5) != nullptr; };
        QVERIFY(holds(0) && !holds(1) && holds(98) && holds(99));
    }

    void refusesRecordsOfAnotherShape() {
        using namespace sample;
        const Scores three = scores(0, 4, {{0, 0, 0}, {1, 1, 1}});
        // clang-format off
        QVERIFY(refuses(start(), [](auto& r) { r.lanes.clear(); }, "formats"));
        QVERIFY(refuses(start(), [](auto& r) { r.layers[1].kvHeads = 0; }, "heads"));
        QVERIFY(refuses(start(), [](auto& r) { r.layers.assign(4096, {4096, 4096, 8, 0}); }, "heads"));
        QVERIFY(refuses(start(), [](auto& r) { r.ctx = 0; }, "context"));
        QVERIFY(refuses(start(), [](auto& r) { r.ctx = 2000; }, "position bins"));
        QVERIFY(refuses(layerValues(), [](auto& r) { r.layer = 1; }, "heads"));
        QVERIFY(refuses(layerValues(), [](auto& r) { r.heads[1][1].channelPeaks.pop_back(); }, "channels"));
        QVERIFY(refuses(layerValues(), [](auto& r) { r.heads[1][1].tokenPeaks = {}; }, "position bins"));
        QVERIFY(refuses(layerStats(), [](auto& r) { r.lane = 2; }, "format"));
        QVERIFY(refuses(layerStats(), [](auto& r) { r.layer = -1; }, "layer"));
        QVERIFY(refuses(layerStats(), [](auto& r) { r.heads[1].sides[0].scales.firstBin = 255; }, "histogram"));
        QVERIFY(refuses(layerStats(), [](auto& r) { r.heads[1].sides[0].scalesByPosition.edit().resize(3); }, "bins"));
        QVERIFY(refuses(three, [](auto& r) { r.window = 2; }, "window"));
        QVERIFY(refuses(three, [](auto& r) { r.firstPosition = 5; }, "positions"));
        QVERIFY(refuses(three, [](auto& r) { r.lanes.pop_back(); }, "formats"));
        QVERIFY(refuses(three, [](auto& r) { r.lanes[1].agrees.pop_back(); }, "scores"));
        QVERIFY(refuses(three, [](auto& r) { r.lanes[1].candidates = {}; }, "candidates"));
        QVERIFY(refuses(WindowTokens{0, std::vector(8, 1)}, [](auto& r) { r.tokens.pop_back(); }, "tokens"));
        QVERIFY(refuses(memory(1, 50), [](auto& r) { r.bytesPerToken = NAN; }, "memory"));
        QVERIFY(refuses(decodeTime(0), [](auto& r) { r.nanoseconds = -1; }, "kernel time"));
        QVERIFY(refuses(RunEnd{}, [](auto& r) { r.outcome = Outcome{9}; }, "outcome"));
        // clang-format on
    }

    void refusesRecordsOutOfOrder() {
        QVERIFY(refusalOf([] { RunResults().add(sample::layerStats()); }).contains("first record"));
        RunResults run = sample::resultsOf(sample::records());
        for (const Record& record :
             std::vector<Record>{sample::start(), sample::scores(1, 6, {{0}, {1}}), sample::scores(0, 4, {{0}, {1}}),
                                 sample::decodeTime(0), run.tokens.at(0)}) {
            QVERIFY(refusalOf([&] { run.add(record); }).contains("order"));
        }
        QCOMPARE(run.scores.back().lanes[1].kl.size(), 1U);
    }

    void computesHeadMetrics() {
        HeadStats head = sample::layerStats().heads[0];
        QCOMPARE(figure("attention_error", head), 0.2);
        QCOMPARE(figure("k_sqnr_db", head), 20.0);
        QCOMPARE(figure("v_sqnr_db", head), 30.0);
        QCOMPARE(figure("k_saturated", head), 0.01);
        QCOMPARE(figure("v_flushed", head), 0.05);
        QCOMPARE(figure("k_non_finite", head), 0.005);
        QCOMPARE(figure("k_codes_used", head), 0.5);
        QCOMPARE(figure("v_codes_used", head), 0.0625);
        QVERIFY(std::isnan(figure("k_codes_used", head, 0)));
        head.attentionError.noise = NAN;
        QVERIFY(std::isinf(figure("attention_error", head)));

        std::set<std::string_view> keys;
        for (const HeadMetric& metric : headMetrics()) {
            QVERIFY(std::isnan(figure(metric.key, HeadStats{})));
            QVERIFY(keys.insert(metric.key).second);
        }
    }

    void formatsValues() {
        QCOMPARE(metrics::klMean.format(0.0012345), "0.00123");
        QCOMPARE(metrics::klMean.format(0.0099996), "0.0100");
        QCOMPARE(metrics::klMean.format(1.234e-7), "1.23e-07");
        QCOMPARE(metrics::klMean.format(NAN), "-");
        QCOMPARE(metrics::top1Agreement.format(0.99999), "99.9%");
        QCOMPARE(metrics::top1Agreement.format(1), "100%");
        QCOMPARE(metrics::bandwidth.format(2345.6), "2346 GB/s");
        QCOMPARE(headMetrics()[1].format(INFINITY), "lossless");
    }

    void aRequestKeepsAnyBytesOnOneLine() {
        QVERIFY(rc::check([](const std::string& path, const std::vector<std::string>& formats) {
            const CompareRequest sent{path + "m", "", path, formats, "fp32", 64, 3, 1, {"cuda", "f32", 2, 32}};
            const std::string line = encodeWorkerRequest(sent);
            RC_ASSERT(line.find('\n') == std::string::npos);
            const auto fieldsOf = [](const CompareRequest& r) {
                return std::tie(r.model, r.textPath, r.tokensPath, r.formats, r.reference, r.ctx, r.windows, r.chunk,
                                r.device.device, r.device.compute, r.device.threads, r.device.pageTokens);
            };
            const CompareRequest received = std::get<CompareRequest>(decodeWorkerRequest(line));
            RC_ASSERT_FALSE(static_cast<bool>(fieldsOf(received) != fieldsOf(sent)));
        }));
    }

    void refusesABadRequest() {
        QCOMPARE(std::get<CompareRequest>(decodeWorkerRequest("{}")).formats, defaultFormats());
        for (const char* line :
             {"", "[]", "{\"ctx\": 2}", "{\"ctx\": 4294967360}", "{\"page_size\": 0}", "{\"windows\": 1.5}",
              "{\"model\": 3}", "{\"formats\": \"q8_0\"}", "{\"device\": \"tpu\"}", "{\"compute\": \"f16\"}",
              "{\"text\": \"a\", \"tokens\": \"b\"}"}) {
            QVERIFY2(refusalOf([&] { decodeWorkerRequest(line); }).startsWith("The request"), line);
        }
    }
};

QTEST_APPLESS_MAIN(RunResultsTest)
#include "run_results_test.moc"
