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
};

constexpr Shape shapes[] = {{1, 32, 16, 1, Scalar::F32},    {3, 64, 16, 67, Scalar::Bf16}, {2, 96, 5, 35, Scalar::F32},
                            {2, 128, 24, 49, Scalar::Bf16}, {1, 256, 64, 65, Scalar::F32}, {2, 64, 1, 17, Scalar::F32},
                            {3, 8, 16, 17, Scalar::F32},    {2, 40, 24, 34, Scalar::Bf16}, {1, 80, 5, 18, Scalar::F32}};

// Awkward tokens, scattered over a cache with room to spare.
struct Case {
    Case(const Format& format, const Shape& shape, std::mt19937& engine)
        : pages(shape.tokens / shape.pageTokens + 2),
          cache(layoutOf(format, shape.heads, shape.headDim, shape.pageTokens), pages),
          tokens(awkwardTokens(shape.tokens, shape.heads * shape.headDim, shape.type, engine)),
          slots(shuffledNumbers(pages * shape.pageTokens, engine)) {
        slots.resize(shape.tokens);
    }

    int pages;
    ReferenceCache cache;
    SideTables tokens;
    std::vector<int32_t> slots;
};

template <typename Check>
void forEachCase(const Check& check) {
    QFETCH(QString, format);
    const Format parsed = parseFormat(format.toStdString());
    std::mt19937 engine(5);
    for (const Shape& shape : shapes) {
        if (!fitsHead(parsed, shape.headDim)) continue;
        Case each(parsed, shape, engine);
        check(each, shape);
    }
}

bool identical(double one, double other) {
    return std::isnan(one) ? std::isnan(other) : bitCast<uint64_t>(one) == bitCast<uint64_t>(other);
}

void addToTally(const SideLayout& side, const StoredRow& row, std::span<const double> originals, int bin,
                CodeTally& tally) {
    const int groupSize = side.quantizer.groupSize;
    for (int group = 0; group < side.groups; ++group) {
        const float scale = std::abs(row.scale(side, group).scale);
        if (!std::isfinite(scale)) continue;
        ++tally.scaleHistogram[magnitudeBin(scale)];
        tally.scales[bin].add(scale);
    }
    withElement(side.quantizer.element, [&](auto tag) {
        for (int channel = 0; channel < std::ssize(originals); ++channel) {
            const uint32_t code = row.code<tag.value>(side, channel);
            const Fate fate = fateOf<tag.value>(side.quantizer.rule, static_cast<float>(originals[channel]), code,
                                                row.scale(side, channel / groupSize));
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

// Sums may be taken in any order.
bool sameFold(const Fold& one, const Fold& other) {
    return one.count == other.count && one.lowest == other.lowest && one.highest == other.highest &&
           std::abs(one.sum - other.sum) <= 1e-5F * other.sum;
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
            const double* head = &tokens[index % sideCount].at(token, index / sideCount * shape.headDim);
            visit(index, token, (binning.firstPosition + token) / binning.positionsPerBin,
                  std::span(head, shape.headDim));
        }
    }
}

}  // namespace

void BackendSuite::storesTheReferenceBytes_data() {
    addFormatRows();
}

void BackendSuite::storesTheReferenceBytes() {
    forEachCase([&](Case& each, const Shape& shape) {
        const DeviceCache cache(backend(), each.cache);
        const DeviceTokens tokens(backend(), shape.type, each.tokens, each.slots);
        backend().store(cache.view(), tokens.view());
        each.cache.store(each.tokens, each.slots);
        const std::vector<std::byte> stored = cache.download();
        const auto equalBytes = std::ranges::mismatch(stored, each.cache.bytes()).in1 - stored.begin();
        QCOMPARE(equalBytes, std::ssize(stored));
    });
}

void BackendSuite::gathersTheReferenceValues_data() {
    addFormatRows();
}

void BackendSuite::gathersTheReferenceValues() {
    forEachCase([&](Case& each, const Shape& shape) {
        each.cache.store(each.tokens, each.slots);
        const DeviceCache cache(backend(), each.cache);
        const Table blank(shape.tokens, shape.heads * shape.headDim);
        const DeviceTokens tokens(backend(), Scalar::F32, {blank, blank}, each.slots);
        backend().gather(cache.view(), tokens.view());
        QVERIFY(
            std::ranges::equal(tokens.keys.download().values, each.cache.gather(Keys, each.slots).values, identical));
        QVERIFY(std::ranges::equal(tokens.values.download().values, each.cache.gather(Values, each.slots).values,
                                   identical));
    });
}

void BackendSuite::talliesValues() {
    std::mt19937 engine(6);
    for (const Shape& shape : shapes) {
        Case each(parseFormat("fp32"), shape, engine);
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
    forEachCase([&](Case& each, const Shape& shape) {
        each.cache.store(each.tokens, each.slots);
        const DeviceCache cache(backend(), each.cache);
        const DeviceTokens tokens(backend(), shape.type, each.tokens, each.slots);
        std::vector<CodeTally> expected(size_t{sideCount} * shape.heads);
        const DeviceArray<CodeTally> tallies(backend(), expected);
        for (const PositionBinning binning : binningsFor(shape.tokens)) {
            backend().tallyCodes(cache.view(), tokens.view(), binning, tallies.data());
            forEachHead(each.tokens, shape, binning, [&](int index, int token, int bin, std::span<const double> head) {
                addToTally(each.cache.layout().sides[index % sideCount],
                           each.cache.row(each.slots[token], index / sideCount), head, bin, expected[index]);
            });
        }
        for (size_t index = 0; index < expected.size(); ++index) {
            const CodeTally actual = tallies.download(index, 1).front();
            QCOMPARE(actual.values, expected[index].values);
            QCOMPARE(actual.saturated, expected[index].saturated);
            QCOMPARE(actual.flushed, expected[index].flushed);
            QCOMPARE(actual.nonFinite, expected[index].nonFinite);
            QVERIFY(std::ranges::equal(actual.codesUsed, expected[index].codesUsed));
            QVERIFY(std::ranges::equal(actual.scaleHistogram, expected[index].scaleHistogram));
            QVERIFY(std::ranges::equal(actual.scales, expected[index].scales, sameFold));
        }
    });
}

}  // namespace kvscope::testing
