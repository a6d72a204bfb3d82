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

void verifyAttention(Backend& backend, AttentionCase& each) {
    const Table expected = each.expected();
    for (const Scalar queryType : computeTypes) {
        for (const Scalar outputType : computeTypes) {
            const Table actual = each.attendOn(backend, queryType, outputType);
            KV_VERIFY_BELOW(relativeError(actual, expected), toleranceFor(queryType, outputType));
            KV_VERIFY_BELOW(worstRowError(actual, expected), rowAllowance * toleranceFor(queryType, outputType));
            if (queryType == outputType) QVERIFY(each.attendOn(backend, queryType, outputType).values == actual.values);
        }
    }
}

bool allFinite(const Table& table) {
    return std::ranges::all_of(table.values, [](double value) { return std::isfinite(value); });
}

// Fills a side with codes that count up from where `next` stands, at scale 1.
void countThroughCodes(const SideLayout& side, const StoredRow& row, int headDim, uint32_t& next) {
    for (int chunk = 0; chunk < side.chunks; ++chunk) {
        std::fill_n(row.chunk(side, chunk), chunkBytes, std::byte{});
        if (side.quantizer.element == Element::Int5) *row.fifthBits(side, chunk) = 0;
    }
    for (int group = 0; group < side.groups; ++group) row.setScale(side, group, {});
    withElement(side.quantizer.element, [&](auto tag) {
        for (int channel = 0; channel < headDim; ++channel) {
            const uint32_t code = next++ % (1U << std::min(bitsOf(tag.value), 8));
            if (isFinite(levelOf<tag.value>(side.quantizer.rule, code)))
                ReferenceCache::setCode(side, row, channel, code);
        }
    });
}

}  // namespace

void BackendSuite::attends_data() {
    QTest::addColumn<QString>("format");
    QTest::addColumn<AttentionShape>("shape");
    // KV heads, query heads of each, head size, page size, window, rows, lengths, row step.
    const std::vector<std::pair<const char*, AttentionShape>> shapes{
        {"one token", {2, 2, 64, 16, 0, 1, {1}}},
        {"one past a tile", {1, 1, 128, 16, 0, 1, {17}}},
        {"long decode", {1, 4, 128, 16, 0, 1, {1301}}},
        {"long decode in a window", {3, 3, 64, 24, 601, 1, {900}}},
        {"ragged decode", {2, 7, 96, 5, 0, 1, {129, 0, 3, 64, 260}}},
        {"16 heads to one", {1, 16, 256, 64, 0, 1, {150, 65}}},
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
    };
    const auto add = [](const char* name, const std::string& format, const AttentionShape& shape) {
        QTest::addRow("%s, %s", name, format.c_str()) << QString::fromStdString(format) << shape;
    };
    // Each shape meets a few formats in turn, and every format meets two shapes.
    const std::vector<std::string> formats = formatNames();
    size_t turn = 0;
    for (const auto& [name, shape] : shapes) {
        for (int added = 0; added < 3;) {
            const std::string& format = formats[turn++ * 7 % formats.size()];
            if (!fitsHead(parseFormat(format), shape.headDim)) continue;
            add(name, format, shape);
            ++added;
        }
    }
    for (const std::string& format : formats) {
        add("any decode", format, {2, 4, 128, 16, 0, 1, {150}});
        add("any prefill", format, {1, 3, 64, 16, 0, 35, {150}});
    }
}

void BackendSuite::attends() {
    QFETCH(QString, format);
    QFETCH(AttentionShape, shape);
    std::mt19937 engine(7);
    AttentionCase each(format.toStdString(), shape, engine);
    verifyAttention(backend(), each);
}

void BackendSuite::attendsToEveryCode_data() {
    QTest::addColumn<QString>("format");
    for (const Preset& preset : presets()) {
        if (bitsOf(preset.quantizer.element) > 8) continue;
        QTest::newRow(preset.name.c_str()) << QString::fromStdString(preset.name);
    }
}

// A row that sees one token gives its V, and every level of at most 8 bits is exact in bf16.
void BackendSuite::attendsToEveryCode() {
    QFETCH(QString, format);
    constexpr int headDim = 64;
    constexpr int tokens = 20;
    std::mt19937 engine(8);
    for (const AttentionShape& shape : {AttentionShape{1, 2, headDim, 16, 1, tokens, {tokens}},
                                        AttentionShape{1, 2, headDim, 16, 1, 1, std::vector(tokens, 1)}}) {
        AttentionCase each(format.toStdString(), shape, engine);
        uint32_t next = 0;
        for (int sequence = 0; sequence < std::ssize(shape.lengths); ++sequence) {
            for (const int slot : each.slotsOf(sequence)) {
                countThroughCodes(each.cache.layout().sides[Values], each.cache.row(slot, 0), headDim, next);
                ++next;  // so that codes move through the places of a word
            }
        }
        const Table expected = each.expected();
        for (const Scalar type : computeTypes) {
            QVERIFY(each.attendOn(backend(), type, Scalar::Bf16).values == expected.values);
        }
    }
}

void BackendSuite::hidesNonFiniteTokensFromOtherRows_data() {
    QTest::addColumn<QString>("format");
    for (const char* name : {"fp32", "fp16", "bf16", "fp8_e4m3", "int8_per_token_head", "q4_1"}) {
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
            AttentionCase each(format.toStdString(), shape, engine);
            const Table expected = each.expected();
            // Scaled integers have no code for NaN; an infinity spoils their scale.
            SideTables token{Table(1, headDim), Table(1, headDim)};
            token[side].at(0, 5) = NAN;
            token[side].at(0, 6) = INFINITY;
            each.cache.store(token, std::array{each.slotsOf(0)[spoiled]});
            for (const Scalar type : computeTypes) {
                const Table actual = each.attendOn(backend(), type, type);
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
        AttentionCase each("bf16", {1, 3, 64, 16, 0, rows, {700}}, engine);
        for (double& value : each.queries.values) value *= growth;
        const Table expected = each.expected();
        KV_VERIFY_BELOW(relativeError(each.attendOn(backend(), Scalar::F32, Scalar::F32), expected),
                        growth * toleranceFor(Scalar::F32, Scalar::F32));
        KV_VERIFY_BELOW(relativeError(each.attendOn(backend(), Scalar::Bf16, Scalar::Bf16), expected),
                        toleranceFor(Scalar::Bf16, Scalar::Bf16));
    }
}

}  // namespace kvscope::testing
