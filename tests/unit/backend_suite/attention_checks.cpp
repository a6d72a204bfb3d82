#include "tests/unit/backend_suite/attention_case.h"
#include "tests/unit/backend_suite/backend_suite.h"

Q_DECLARE_METATYPE(kvscope::testing::AttentionShape)

namespace kvscope::testing {
namespace {

// In bf16, K, the weights, V and the output may each be rounded, by about 0.0017 in the L2 norm. In f32, a score of a
// few units that sums a hundred products errs by about 1e-6, and so does its weight.
double toleranceFor(Scalar queryType, Scalar outputType) {
    return queryType == Scalar::F32 && outputType == Scalar::F32 ? 1e-5 : 0.005;
}

// One row has few values to average over.
constexpr double rowAllowance = 3;

// A logarithm errs as its worst score does, of thousands.
constexpr double logWeightAllowance = 8;

void verifyAttention(Backend& backend, AttentionCase& each) {
    const Attended expected = each.expected();
    for (const Scalar queryType : computeTypes) {
        for (const Scalar outputType : computeTypes) {
            const Attended actual = each.attendOn(backend, queryType, outputType);
            const double tolerance = toleranceFor(queryType, outputType);
            KV_VERIFY_BELOW(relativeError(actual.output, expected.output), tolerance);
            KV_VERIFY_BELOW(worstRowError(actual.output, expected.output), rowAllowance * tolerance);
            KV_VERIFY_BELOW(worstDifference(actual.logWeights.floats(), expected.logWeights),
                            logWeightAllowance * tolerance);
            if (queryType == outputType)
                QVERIFY(identical(each.attendOn(backend, queryType, outputType).output, actual.output));
        }
    }
}

bool allFinite(const Table& table) {
    return std::ranges::all_of(table.values, [](double value) { return std::isfinite(value); });
}

// Fills a side with codes that count up from where `next` stands, at scale 1.
void countThroughCodes(const SideLayout& side, const StoredRow& row, int headDim, uint32_t& next) {
    for (int group = 0; group < side.groups; ++group)
        row.setScale(side, group, {encodeScale(side.quantizer.scaleType, 1), 0});
    std::vector<uint32_t> codes(headDim);
    withElement(side.quantizer.element, [&](auto tag) {
        for (uint32_t& code : codes) {
            code = next++ & topCode<tag.value>;
            if (!isFinite(levelOf<tag.value>(side.quantizer, code))) code = 0;
        }
    });
    ReferenceCache::setCodes(side, row, codes);
}

}  // namespace

void BackendSuite::attends_data() {
    constexpr CacheOptions scaled{.headScales = true};
    constexpr CacheOptions tokenMajor{.tokenMajor = true, .headScales = true};
    constexpr CacheOptions padded{.padding = 80};
    QTest::addColumn<TestFormat>("format");
    QTest::addColumn<AttentionShape>("shape");
    // KV heads, query heads of each, head size, page size, window, rows, lengths, row step, options, block, begin, end.
    const std::vector<std::pair<const char*, AttentionShape>> shapes{
        {"one token", {2, 2, 64, 16, 0, 1, {1}}},
        {"one past a tile", {1, 1, 128, 16, 0, 1, {17}}},
        {"long decode", {1, 4, 128, 16, 0, 1, {1301}}},
        {"long decode in a window", {3, 3, 64, 24, 601, 1, {900}}},
        {"ragged decode", {2, 7, 96, 5, 0, 1, {129, 0, 3, 64, 260}}},
        {"16 heads to one", {1, 16, 256, 64, 0, 1, {150, 65}}},
        {"the widest heads", {1, 4, 512, 16, 0, 1, {70, 33}}},
        {"many of the widest heads", {1, 12, 320, 8, 0, 1, {50}}},
        {"prefill of the widest heads", {1, 2, 512, 16, 0, 20, {45}}},
        {"decode in pages of 8", {2, 4, 128, 8, 0, 1, {301, 9}}},
        {"decode in pages of 2", {2, 4, 64, 2, 13, 1, {101}}},
        {"17 heads to one", {1, 17, 32, 16, 0, 1, {600}}},
        {"nothing to see", {2, 4, 32, 16, 0, 9, {0}}},
        {"window of one", {2, 2, 64, 1, 1, 20, {33}}},
        {"few rows", {2, 2, 40, 16, 0, 3, {70, 2}}},
        {"tiny heads", {3, 5, 8, 5, 0, 1, {300}}},
        {"prefill", {2, 3, 64, 16, 0, 145, {145}}},
        {"prefill, one head to one", {2, 1, 128, 64, 0, 65, {200}}},
        {"prefill in a window", {1, 4, 32, 24, 37, 130, {300}}},
        {"ragged prefill", {2, 6, 80, 5, 0, 19, {150, 0, 7, 19}}},
        {"prefill of tiny heads", {1, 8, 8, 1, 0, 70, {70}}},
        {"prefill of wide heads", {1, 2, 256, 16, 0, 33, {140}}},
        {"prefill, 16 heads to one", {1, 16, 96, 16, 50, 17, {161}}},
        {"scattered rows", {2, 3, 64, 16, 0, 12, {500}, 41}},
        {"scattered rows in windows", {1, 4, 40, 16, 20, 6, {1000}, 190}},
        {"long decode with head scales", {2, 4, 64, 16, 0, 1, {1100}, 1, scaled}},
        {"token-major decode", {3, 2, 128, 32, 0, 1, {200, 31}, 1, tokenMajor}},
        {"token-major prefill", {2, 3, 64, 32, 70, 50, {170}, 1, tokenMajor}},
        {"decode in padded tiles", {2, 4, 64, 32, 0, 1, {300}, 1, padded}},
        {"prefill in padded tiles", {2, 2, 96, 16, 0, 40, {140}, 1, padded}},
        {"one diffusion block", {2, 4, 64, 32, 0, 32, {160, 96}, 1, tokenMajor, 32}},
        {"diffusion prefill", {2, 2, 128, 16, 0, 100, {100}, 1, {}, 32}},
        {"small diffusion blocks", {2, 1, 64, 16, 0, 4, {42, 8}, 1, {}, 4}},
        {"decode of a late stretch", {2, 4, 64, 16, 0, 1, {1500, 700, 20}, 1, scaled, 1, 693}},
        {"decode of the first tokens", {2, 4, 64, 16, 0, 1, {500}, 1, {}, 1, 0, 4}},
        {"decode past its window's end", {1, 4, 64, 16, 30, 1, {500, 60}, 1, {}, 1, 0, 40}},
        {"most rows before the stretch", {2, 3, 64, 16, 0, 300, {330}, 1, scaled, 1, 291}},
        {"most rows past the stretch", {2, 3, 64, 16, 24, 300, {330}, 1, {}, 1, 4, 50}},
        {"all rows before the stretch", {2, 3, 64, 16, 0, 40, {90}, 1, scaled, 1, 93}},
        {"a stretch that never starts", {1, 4, 64, 16, 0, 20, {40}, 1, {}, 1, INT_MAX}},
        {"a decode that never starts", {1, 4, 64, 16, 0, 1, {40}, 1, {}, 1, INT_MAX}},
        {"decode of a latent", {1, 16, latentHeadDim, 16, 0, 1, {70, 33}, 1, scaled}},
        {"prefill of a latent", {1, 4, latentHeadDim, 16, 0, 20, {45}}},
    };
    const auto add = [](const char* name, const TestFormat& format, const AttentionShape& shape) {
        QTest::addRow("%s, %s", name, format.name().c_str()) << format << shape;
    };
    // Each shape meets a few formats in turn, and every format meets a few shapes.
    const std::vector<TestFormat> formats = testFormats();
    std::mt19937 engine(17);
    const std::vector<int32_t> order = shuffledNumbers(static_cast<int>(formats.size()), engine);
    size_t turn = 0;
    for (const auto& [name, shape] : shapes) {
        for (int added = 0; added < 3;) {
            const TestFormat& format = formats[order[turn++ % order.size()]];
            if (!format.fits(shape.headDim)) continue;
            add(name, format, shape);
            ++added;
        }
    }
    for (const TestFormat& format : formats) {
        const bool odd = turn++ % 2 == 1;
        add("any decode", format, {2, 4, 128, 16, 0, 1, {150}, 1, {.headScales = odd}});
        add("any prefill", format, {1, 3, 64, 16, 0, 35, {150}, 1, {.headScales = !odd}});
    }
    for (const TestSide& side : distinctSides()) {
        const TestFormat format{{side, side}};
        const int headDim = format.fits(80) ? 80 : format.fits(96) ? 96 : 192;
        add("odd heads, token-major", format, {2, 2, headDim, 4, 0, 1, {37}, 1, tokenMajor});
    }
}

void BackendSuite::attends() {
    QFETCH(TestFormat, format);
    QFETCH(AttentionShape, shape);
    std::mt19937 engine(7);
    AttentionCase each(format, shape, engine);
    verifyAttention(backend(), each);
}

void BackendSuite::attendsThroughAnyQuantizer() {
    std::mt19937 engine(18);
    for (int round = 0; round < 100; ++round) {
        TestFormat format = TestFormat::random(engine);
        // Under a scale that was rounded down, a group's largest value would rightly be stored as NaN.
        for (TestSide& side : format.sides) side.format.quantizer.overflows = false;
        AttentionCase each(format, {1, 2, 64, 16, 0, round % 2 == 0 ? 1 : 9, {37}, 1, {.headScales = round % 3 == 0}},
                           engine);
        verifyAttention(backend(), each);
        QVERIFY2(!QTest::currentTestFailed(),
                 qPrintable(QString("round %1: %2").arg(round).arg(format.name().c_str())));
    }
}

void BackendSuite::attendsToEveryCode_data() {
    QTest::addColumn<TestFormat>("format");
    for (const TestSide& side : distinctSides()) {
        if (bitsOf(side.quantizerFor(largestHeadDim).element) <= 8)
            QTest::newRow(side.name.c_str()) << TestFormat{{side, side}};
    }
}

// A row that sees one token gives its V, and every level of at most 8 bits is exact in bf16, unless it is a table's.
void BackendSuite::attendsToEveryCode() {
    QFETCH(TestFormat, format);
    constexpr int headDim = 64;
    constexpr int tokens = 20;
    std::mt19937 engine(8);
    for (const AttentionShape& shape : {AttentionShape{1, 2, headDim, 16, 1, tokens, {tokens}},
                                        AttentionShape{1, 2, headDim, 16, 1, 1, std::vector(tokens, 1)}}) {
        AttentionCase each(format, shape, engine);
        uint32_t next = 0;
        for (int sequence = 0; sequence < std::ssize(shape.lengths); ++sequence) {
            for (const int slot : each.slotsOf(sequence)) {
                countThroughCodes(each.cache.layout().sides[Values], each.cache.row(slot, 0), headDim, next);
                ++next;  // so that codes move through the places of a word
            }
        }
        const Table expected = each.expected().output;
        const double tolerance =
            isTable(each.cache.layout().sides[Values].quantizer.element) ? 2 * roundingOf(Scalar::Bf16) : 0;
        const auto isNear = [&](double actual, double level) {
            return std::abs(actual - level) <= tolerance * std::abs(level);
        };
        for (const Scalar type : computeTypes) {
            QVERIFY(std::ranges::equal(each.attendOn(backend(), type, Scalar::Bf16).output.values, expected.values,
                                       isNear));
        }
    }
}

void BackendSuite::hidesNonFiniteTokensFromOtherRows_data() {
    QTest::addColumn<QString>("format");
    for (const char* name : {"fp32", "fp16", "bf16", "fp8_e4m3", "int8_per_token_head", "q4_1", "tgi:fp8_e5m2",
                             "transformers:quanto2", "vllm:turboquant_3bit_nc"}) {
        QTest::newRow(name) << QString(name);
    }
}

void BackendSuite::hidesNonFiniteTokensFromOtherRows() {
    QFETCH(QString, format);
    constexpr int spoiled = 41;
    constexpr int headDim = 64;
    std::mt19937 engine(9);
    for (const AttentionShape& shape :
         {AttentionShape{1, 3, headDim, 16, 21, 80, {80}}, AttentionShape{1, 2, headDim, 16, 21, 3, {63}, 11}}) {
        for (const Side side : {Keys, Values}) {
            AttentionCase each(TestFormat::named(format.toStdString()), shape, engine);
            const Table expected = each.expected().output;
            // Scaled integers have no code for NaN; an infinity spoils their scale.
            SideTables token{Table(1, headDim), Table(1, headDim)};
            token[side].at(0, 5) = NAN;
            token[side].at(0, 6) = INFINITY;
            each.cache.store(token, std::array{each.slotsOf(0)[spoiled]});
            for (const Scalar type : computeTypes) {
                const Table actual = each.attendOn(backend(), type, type).output;
                for (int row = 0; row < actual.rows; ++row) {
                    if (each.sees(row, spoiled)) {
                        QVERIFY(!allFinite(actual.slice(row, 1)));
                    } else {
                        KV_VERIFY_BELOW(relativeError(actual.slice(row, 1), expected.slice(row, 1)),
                                        rowAllowance * toleranceFor(type, type));
                    }
                }
            }
        }
    }
}

// Scores in the hundreds overflow exp unless their peak is taken out. K and the queries are exact in bf16, so only
// the f32 sums err, in proportion to the scores.
void BackendSuite::attendsWithLargeScores() {
    constexpr double growth = 64;
    std::mt19937 engine(10);
    for (const int rows : {1, 40}) {
        AttentionCase each(TestFormat::named("bf16"), {1, 3, 64, 16, 0, rows, {700}}, engine);
        for (double& value : each.queries.values) value *= growth;
        const Table expected = each.expected().output;
        KV_VERIFY_BELOW(relativeError(each.attendOn(backend(), Scalar::F32, Scalar::F32).output, expected),
                        growth * toleranceFor(Scalar::F32, Scalar::F32));
        KV_VERIFY_BELOW(relativeError(each.attendOn(backend(), Scalar::Bf16, Scalar::Bf16).output, expected),
                        toleranceFor(Scalar::Bf16, Scalar::Bf16));
    }
}

}  // namespace kvscope::testing
