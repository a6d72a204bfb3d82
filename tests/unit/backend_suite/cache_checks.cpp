#include <optional>

#include "tests/unit/backend_suite/backend_suite.h"
#include "tests/unit/backend_suite/reference_cache.h"

namespace kvscope::testing {
namespace {

struct Shape {
    int heads;
    int headDim;
    int pageTokens;
    int tokens;
    Scalar type;
    CacheOptions options = {};
    std::optional<Side> absent = std::nullopt;
};

constexpr CacheOptions scaled{.headScales = true};

constexpr Shape shapes[] = {
    {1, 32, 16, 1, Scalar::F32},
    {3, 64, 16, 67, Scalar::Bf16},
    {2, 96, 5, 35, Scalar::F32, scaled},
    {2, 128, 24, 25, Scalar::Bf16, {.padding = 48, .headScales = true}},
    {1, 256, 64, 33, Scalar::F32, {}, Keys},
    {2, 64, 1, 17, Scalar::F32, scaled, Values},
    {2, 64, 32, 18, Scalar::Bf16, {.tokenMajor = true, .padding = 16}},
    {6, 64, 16, 5, Scalar::F32, scaled},
    {3, 8, 16, 17, Scalar::F32},
    {2, 40, 24, 34, Scalar::Bf16, scaled},
    {1, 80, 5, 18, Scalar::F32},
    {1, 512, 16, 9, Scalar::Bf16},
    {1, latentHeadDim, 16, 9, Scalar::F32, scaled, Values},
};

// A shape with as many heads gets these: a scale that follows the data can be any of them.
constexpr float oddHeadScales[] = {0, 1, INFINITY, NAN, 1e-8F, 1e-38F};

// Awkward tokens, scattered over a cache with room to spare.
struct Case {
    Case(const TestFormat& format, const Shape& caseShape, std::mt19937& engine)
        : shape(caseShape),
          pages(shape.tokens / shape.pageTokens + 2),
          cache(format, shape.heads, shape.headDim, shape.pageTokens, pages, shape.options, engine),
          tokens(awkwardTokens(shape.tokens, shape.heads * shape.headDim, shape.type, engine)),
          slots(shuffledNumbers(pages * shape.pageTokens, engine)) {
        slots.resize(shape.tokens);
        if (shape.absent) tokens[*shape.absent] = Table(0, 0);
        if (shape.heads != std::ssize(oddHeadScales)) return;
        for (size_t index = 0; index < cache.headScales.size(); ++index)
            cache.headScales[index] = oddHeadScales[index % shape.heads];
    }

    Shape shape;
    int pages;
    ReferenceCache cache;
    SideTables tokens;
    std::vector<int32_t> slots;
};

void forEachCase(Backend& backend, void (*verify)(Backend&, Case&)) {
    QFETCH(TestFormat, format);
    std::mt19937 engine(5);
    for (const Shape& shape : shapes) {
        if (!format.fits(shape.headDim)) continue;
        Case each(format, shape, engine);
        verify(backend, each);
        QVERIFY2(!QTest::currentTestFailed(), qPrintable(QString("in shape %1").arg(&shape - shapes)));
    }
}

void addToTally(const CacheView& cache, Side which, int head, int slot, std::span<const double> originals, int bin,
                CodeTally& tally) {
    const SideLayout& side = cache.layout.sides[which];
    const StoredRow row = cache.row(slot, head);
    const float headScale = cache.headScale(which, head);
    const auto addScale = [&](float scale) {
        if (!std::isfinite(scale)) return;
        ++tally.scaleHistogram[magnitudeBin(scale)];
        tally.scales[bin].add(std::abs(scale));
    };
    for (int group = 0; group < side.groups; ++group) addScale(row.scale(side, group).scale * headScale);
    if (side.groups == 0 && cache.headScales != nullptr) addScale(headScale);
    withElement(side.quantizer.element, [&](auto tag) {
        for (int channel = 0; channel < std::ssize(originals); ++channel) {
            const uint32_t code = row.code<tag.value>(side, channel);
            const Fate fate = fateOf<tag.value>(side.quantizer, static_cast<float>(originals[channel]), code,
                                                row.decoding(side, channel / side.quantizer.groupSize, headScale));
            ++tally.values;
            tally.saturated += fate.saturated ? 1 : 0;
            tally.flushed += fate.flushed ? 1 : 0;
            tally.nonFinite += fate.nonFinite ? 1 : 0;
            if (bitsOf(tag.value) <= 8) tally.codesUsed[code / 32] |= 1U << code % 32;
        }
    });
}

void addToTally(std::span<const double> head, int bin, ValueTally& tally) {
    float peak = -1;
    for (size_t channel = 0; channel < head.size(); ++channel) {
        const auto magnitude = static_cast<float>(std::abs(head[channel]));
        if (!std::isfinite(magnitude)) continue;
        ++tally.histogram[magnitudeBin(magnitude)];
        tally.channelPeaks[channel] = std::max(tally.channelPeaks[channel], magnitude);
        peak = std::max(peak, magnitude);
    }
    if (peak >= 0) tally.tokenPeaks[bin].add(peak);
}

// Sums may be taken in any order, and a GPU's atomic sums flush subnormals.
bool sameFold(const Fold& one, const Fold& other) {
    return one.count == other.count && one.lowest == other.lowest && one.highest == other.highest &&
           (one.sum == other.sum || std::abs(one.sum - other.sum) <= 1e-5F * other.sum + 1e-36F);
}

// Tallies add up, so each test makes two calls, which meet within a bin.
std::array<PositionBinning, 2> binningsFor(int tokens) {
    constexpr int positionsPerBin = 3;
    return {{{4, positionsPerBin}, {3 + tokens, positionsPerBin}}};
}

// Calls visit(tally's index, token, bin, the head's values) for every head of every token.
template <typename Visitor>
void forEachHead(SideTables& tokens, const Shape& shape, PositionBinning binning, const Visitor& visit) {
    for (int token = 0; token < shape.tokens; ++token) {
        for (int index = 0; index < shape.heads * sideCount; ++index) {
            if (shape.absent == index % sideCount) continue;
            const double* head = &tokens[index % sideCount].at(token, index / sideCount * shape.headDim);
            visit(index, token, (binning.firstPosition + token) / binning.positionsPerBin,
                  std::span(head, shape.headDim));
        }
    }
}

void verifyStore(Backend& backend, Case& each) {
    const DeviceCache cache(backend, each.cache);
    const DeviceTokens tokens(backend, each.shape.type, each.tokens, each.slots);
    backend.store(cache.view(), tokens.view());
    each.cache.store(each.tokens, each.slots);
    const std::vector<std::byte> stored = cache.download();
    const auto equalBytes = std::ranges::mismatch(stored, each.cache.bytes()).in1 - stored.begin();
    QCOMPARE(equalBytes, std::ssize(stored));
}

void verifyGather(Backend& backend, Case& each) {
    each.cache.store(each.tokens, each.slots);
    const DeviceCache cache(backend, each.cache);
    const auto blankFor = [&](Side side) { return Table(each.tokens[side].rows, each.tokens[side].columns); };
    for (const Scalar type : {Scalar::F32, Scalar::Bf16}) {
        const DeviceTokens tokens(backend, type, {blankFor(Keys), blankFor(Values)}, each.slots);
        backend.gather(cache.view(), tokens.view());
        for (const Side side : {Keys, Values}) {
            if (each.shape.absent == side) continue;
            Table expected = each.cache.read(side, each.slots, ReferenceCache::Reading::Rounded);
            expected.roundTo(type);
            QVERIFY(identical((side == Keys ? tokens.keys : tokens.values).download(), expected));
        }
    }
}

void verifyCodeTallies(Backend& backend, Case& each) {
    const Shape& shape = each.shape;
    each.cache.store(each.tokens, each.slots);
    const DeviceCache cache(backend, each.cache);
    const DeviceTokens tokens(backend, shape.type, each.tokens, each.slots);
    std::vector<CodeTally> expected(size_t{sideCount} * shape.heads);
    const DeviceArray<CodeTally> tallies(backend, expected);
    for (const PositionBinning binning : binningsFor(shape.tokens)) {
        backend.tallyCodes(cache.view(), tokens.view(), binning, tallies.data());
        forEachHead(each.tokens, shape, binning, [&](int index, int token, int bin, std::span<const double> head) {
            addToTally(each.cache.view(), static_cast<Side>(index % sideCount), index / sideCount, each.slots[token],
                       head, bin, expected[index]);
        });
    }
    const std::vector<CodeTally> all = tallies.download(0, expected.size());
    for (size_t index = 0; index < expected.size(); ++index) {
        const CodeTally& actual = all[index];
        QCOMPARE(actual.values, expected[index].values);
        QCOMPARE(actual.saturated, expected[index].saturated);
        QCOMPARE(actual.flushed, expected[index].flushed);
        QCOMPARE(actual.nonFinite, expected[index].nonFinite);
        QVERIFY(std::ranges::equal(actual.codesUsed, expected[index].codesUsed));
        QVERIFY(std::ranges::equal(actual.scaleHistogram, expected[index].scaleHistogram));
        QVERIFY(std::ranges::equal(actual.scales, expected[index].scales, sameFold));
    }
}

}  // namespace

void BackendSuite::storesTheReferenceBytes_data() {
    addFormatRows();
}

void BackendSuite::storesTheReferenceBytes() {
    forEachCase(backend(), verifyStore);
}

void BackendSuite::gathersTheReferenceValues_data() {
    addFormatRows();
}

void BackendSuite::gathersTheReferenceValues() {
    forEachCase(backend(), verifyGather);
}

void BackendSuite::followsAnyQuantizer() {
    std::mt19937 engine(16);
    for (int round = 0; round < 300; ++round) {
        const TestFormat format = TestFormat::random(engine);
        Case each(format, {1, 64, 16, 17, Scalar::F32, {.headScales = round % 2 == 0}}, engine);
        for (const auto verify : {verifyStore, verifyGather, verifyCodeTallies}) verify(backend(), each);
        QVERIFY2(!QTest::currentTestFailed(),
                 qPrintable(QString("round %1: %2").arg(round).arg(format.name().c_str())));
    }
}

void BackendSuite::talliesValues() {
    std::mt19937 engine(6);
    for (const Shape& shape : shapes) {
        Case each(TestFormat::named("fp32"), shape, engine);
        const DeviceTokens tokens(backend(), shape.type, each.tokens, each.slots);
        std::vector<ValueTally> expected(size_t{sideCount} * shape.heads);
        const DeviceArray<ValueTally> tallies(backend(), expected);
        for (const PositionBinning binning : binningsFor(shape.tokens)) {
            backend().tallyValues(tokens.view(), shape.heads, binning, tallies.data());
            forEachHead(each.tokens, shape, binning, [&](int index, int, int bin, std::span<const double> head) {
                addToTally(head, bin, expected[index]);
            });
        }
        for (size_t index = 0; index < expected.size(); ++index) {
            const ValueTally actual = tallies.download(index, 1).front();
            QVERIFY(std::ranges::equal(actual.histogram, expected[index].histogram));
            QVERIFY(std::ranges::equal(actual.channelPeaks, expected[index].channelPeaks));
            QVERIFY(std::ranges::equal(actual.tokenPeaks, expected[index].tokenPeaks, sameFold));
        }
    }
}

void BackendSuite::talliesCodes_data() {
    addFormatRows();
}

void BackendSuite::talliesCodes() {
    forEachCase(backend(), verifyCodeTallies);
}

}  // namespace kvscope::testing
