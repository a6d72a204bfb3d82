#include "kernels/page_layout.h"

#include <rapidcheck.h>

#include <QTest>

using namespace kvscope;

namespace {

Quantizer anyQuantizer(int headDim) {
    const auto element = static_cast<Element>(*rc::gen::inRange(0, static_cast<int>(Element::Table3) + 1));
    const ScaleRule rule = isInteger(element)
                               ? *rc::gen::element(ScaleRule::AbsMax, ScaleRule::IntegerZero, ScaleRule::MinMax)
                               : *rc::gen::element(ScaleRule::None, ScaleRule::AbsMax);
    return {.element = element,
            .rule = rule,
            .scaleType = *rc::gen::element(ScaleType::F32, ScaleType::F16, ScaleType::E4m3),
            .groupSize = headDim % 32 == 0 && rule != ScaleRule::None ? *rc::gen::element(0, 16, 32) : 0};
}

PageLayout anyLayout() {
    const int headDim = *rc::gen::element(8, 32, 40, 64, 80, 96, 128, 256);
    const Quantizer keys = anyQuantizer(headDim);
    const Quantizer values = anyQuantizer(headDim);
    const int heads = *rc::gen::inRange(1, 4);
    const int pageTokens = *rc::gen::element(1, 2, 5, 12, 16, 24, 64);
    return makePageLayout(keys, values, heads, headDim, pageTokens, *rc::gen::arbitrary<bool>());
}

// Calls claim(place, bytes) for each piece of memory that a row owns.
template <typename Claim>
void claimRow(const SideLayout& side, int headDim, const StoredRow& row, const Claim& claim) {
    for (int chunk = 0; chunk < side.chunks; ++chunk) claim(row.chunk(side, chunk), chunkBytes);
    for (int word = 0; hasTopBits(side.quantizer.element) && word * 32 < headDim; ++word) {
        claim(reinterpret_cast<std::byte*>(row.topBits(side, word)), 4);
    }
    const ptrdiff_t scaleBytes = bytesOf(side.quantizer.scaleType);
    for (int group = 0; group < side.groups; ++group) {
        std::byte* place = row.tile + row.indexOf(group) * scaleBytes;
        claim(place + side.scalesAt, scaleBytes);
        if (storesOffset(side.quantizer.rule)) claim(place + side.offsetsAt, scaleBytes);
    }
}

}  // namespace

class PageLayoutTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void rowsOwnAlignedBytesOfTheirPageAndShareNone() {
        QVERIFY(rc::check([] {
            const PageLayout layout = anyLayout();
            const auto pageBytes = static_cast<ptrdiff_t>(layout.pageBytes());
            std::vector<std::byte> owned(2 * pageBytes);
            const CacheView cache{owned.data(), layout};
            for (int index = 0; index < 2 * layout.pageTokens * layout.heads * sideCount; ++index) {
                const int slot = index / sideCount / layout.heads;
                const StoredRow row = cache.row(slot, index / sideCount % layout.heads);
                claimRow(layout.sides[index % sideCount], layout.headDim, row, [&](std::byte* place, ptrdiff_t bytes) {
                    const ptrdiff_t inPage = place - owned.data() - slot / layout.pageTokens * pageBytes;
                    RC_ASSERT(inPage >= 0 && inPage + bytes <= pageBytes && (place - owned.data()) % bytes == 0);
                    RC_ASSERT(std::count(place, place + bytes, std::byte{}) == bytes);
                    std::fill_n(place, bytes, std::byte{1});
                });
            }
        }));
    }

    void fullTilesOfWholeChunksHaveNoPadding() {
        QVERIFY(rc::check([] {
            const int headDim = 64 * *rc::gen::inRange(1, 5);
            const Quantizer quantizer = anyQuantizer(headDim);
            const int groups = quantizer.groupSize == 0 ? 1 : headDim / quantizer.groupSize;
            const size_t rowBytes = headDim * bitsOf(quantizer.element) / 8 + groups * scaleBytesPerGroup(quantizer);
            RC_ASSERT(makePageLayout(quantizer, quantizer, 3, headDim, 32).pageBytes() ==
                      rowBytes * sideCount * 3 * 32);
        }));
    }

    void codesLieInOrderFromTheLowBits() {
        const Quantizer quantizer{Element::Int5, ScaleRule::AbsMax};
        const PageLayout layout = makePageLayout(quantizer, quantizer, 1, 64, 16);
        std::vector<std::byte> page(layout.pageBytes());
        // Channel 35 of token 2: the second chunk's second byte, and bit 3 of the second word of top bits.
        page[(16 + 2) * 16 + 1] = std::byte{0xa0};
        page[2 * 16 * 16 + (16 + 2) * 4] = std::byte{0x08};
        const StoredRow row = CacheView{page.data(), layout}.row(2, 0);
        for (int channel = 0; channel < 64; ++channel) {
            QCOMPARE(row.code<Element::Int5>(layout.sides[Keys], channel), channel == 35 ? 0x1aU : 0U);
        }
    }

    void narrowCodesShareNibblesBetweenTwoBlocks() {
        const Quantizer quantizer{Element::Int3, ScaleRule::AbsMax};
        const PageLayout layout = makePageLayout(quantizer, quantizer, 1, 128, 16);
        std::vector<std::byte> page(layout.pageBytes());
        // Nibble 3 of token 2's second chunk has channels 67 and 99. The top bit of 99 is in the fourth word.
        page[(16 + 2) * 16 + 1] = std::byte{0x90};
        page[2 * 16 * 16 + (3 * 16 + 2) * 4] = std::byte{0x08};
        const StoredRow row = CacheView{page.data(), layout}.row(2, 0);
        std::vector<uint32_t> expected(128);
        expected[67] = 1;
        expected[99] = 6;
        for (int channel = 0; channel < 128; ++channel) {
            QCOMPARE(row.code<Element::Int3>(layout.sides[Keys], channel), expected[channel]);
        }
    }

    void tokenMajorPagesKeepATokensHeadsTogether() {
        const PageLayout layout = makePageLayout({}, {}, 3, 64, 32, true);
        std::vector<std::byte> page(layout.pageBytes());
        QCOMPARE(CacheView({page.data(), layout}).row(5, 2).tile - page.data(), (5 * 3 + 2) * sideCount * 64 * 2);
    }

    void slotsFollowTheBlockTable() {
        const int32_t table[] = {7, 2};
        QCOMPARE(slotOf(table, 4, 5), 39);
        QCOMPARE(slotOf(table, 5, 5), 10);
    }
};

QTEST_APPLESS_MAIN(PageLayoutTest)
#include "page_layout_test.moc"
