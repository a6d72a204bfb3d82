#include "kernels/quantizer.h"

#include <rapidcheck.h>

#include <QTest>
#include <span>

#include "kernels/tallies.h"

using namespace kvscope;

namespace {

GroupRange rangeOf(std::span<const float> values) {
    GroupRange range;
    for (const float value : values) range.add(value);
    return range;
}

// Multiples of one power of two: ties and equal magnitudes are common.
std::vector<float> anyGroup() {
    const int exponent = *rc::gen::inRange(-30, 30);
    std::vector<float> values;
    for (const int whole : *rc::gen::nonEmpty(rc::gen::container<std::vector<int>>(rc::gen::inRange(-999, 1000)))) {
        values.push_back(std::ldexp(static_cast<float>(whole), exponent));
    }
    return values;
}

Quantizer anyIntegerQuantizer() {
    return {.element = *rc::gen::element(Element::Int8, Element::Int5, Element::Int4),
            .rule = *rc::gen::element(ScaleRule::AbsMax, ScaleRule::SignedExtreme, ScaleRule::MinMax),
            .rounding = *rc::gen::element(Rounding::HalfAway, Rounding::AddHalfAway, Rounding::AddHalfUp,
                                          Rounding::FusedAddHalfUp)};
}

int int8LevelOf(Rounding rounding, float x) {
    const Quantizer quantizer{Element::Int8, ScaleRule::AbsMax, rounding};
    return static_cast<int>(levelOf<Element::Int8>(quantizer.rule, encode<Element::Int8>(quantizer, x, 0, 1)));
}

}  // namespace

class QuantizerTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void integersErrByAtMostHalfAStep() {
        QVERIFY(rc::check([] {
            const Quantizer quantizer = anyIntegerQuantizer();
            const std::vector<float> values = anyGroup();
            const GroupRange range = rangeOf(values);
            withElement(quantizer.element, [&]<Element E>(ElementTag<E>) {
                const GroupScale scale = chooseScale<E>(quantizer, range);
                const auto topCode = static_cast<uint32_t>((uint64_t{1} << bitsOf(E)) - 1);
                for (const float value : values) {
                    const uint32_t code = encode<E>(quantizer, value, scale.offset, scale.reciprocal());
                    RC_ASSERT(code <= topCode);
                    // With a signed extreme, the other side has one code fewer.
                    const bool mayClip = quantizer.rule == ScaleRule::SignedExtreme && code == topCode;
                    const float limit = std::abs(scale.scale) * (mayClip ? 1 : 0.5F) + 1e-6F * std::abs(range.extreme);
                    RC_ASSERT(std::abs(decode<E>(quantizer.rule, code, scale) - value) <= limit);
                }
            });
        }));
    }

    void scaledFloatsReachTheirLargestCodeWithoutSaturating() {
        QVERIFY(rc::check([] {
            const Quantizer quantizer{Element::E4m3, ScaleRule::AbsMax};
            const float extreme = rangeOf(anyGroup()).extreme;
            RC_PRE(extreme != 0.0F);
            const GroupScale scale = chooseScale<Element::E4m3>(quantizer, {extreme, extreme, extreme});
            const uint32_t code = encode<Element::E4m3>(quantizer, extreme, scale.offset, scale.reciprocal());
            RC_ASSERT(E4m3::decode(code) == std::copysign(448.0F, extreme));
            RC_ASSERT_FALSE(fateOf<Element::E4m3>(quantizer.rule, extreme, code, scale).saturated);
        }));
    }

    void rangesJoinAtAnyCutAndPassOverNans() {
        QVERIFY(rc::check([] {
            std::vector<float> values = anyGroup();
            const float lowest = std::ranges::min(values);
            const float highest = std::ranges::max(values);
            const float extreme = *std::ranges::max_element(values, {}, [](float x) { return std::abs(x); });
            values.insert(values.begin() + *rc::gen::inRange<ptrdiff_t>(0, std::ssize(values)), NAN);
            const size_t cut = *rc::gen::inRange<size_t>(0, values.size());
            GroupRange range = rangeOf(std::span(values).first(cut));
            range.append(rangeOf(std::span(values).subspan(cut)));
            RC_ASSERT(range.lowest == lowest);
            RC_ASSERT(range.highest == highest);
            RC_ASSERT(range.extreme == extreme);
        }));
    }

    void halfAwayIsTheLibrarysRound() {
        for (int whole = -127; whole < 127; ++whole) {
            const float tie = static_cast<float>(whole) + 0.5F;
            for (const float x : {std::nextafter(tie, -INFINITY), tie, std::nextafter(tie, INFINITY)}) {
                QCOMPARE(int8LevelOf(Rounding::HalfAway, x), std::lround(x));
            }
        }
    }

    void roundingsDifferAtAndBesideTies() {
        QCOMPARE(int8LevelOf(Rounding::AddHalfAway, -2.5F), -3);
        QCOMPARE(int8LevelOf(Rounding::AddHalfUp, -2.5F), -2);
        QCOMPARE(int8LevelOf(Rounding::AddHalfAway, std::nextafter(0.5F, 0.0F)), 1);
    }

    void integersTakeNanAsZeroAndClampInfinity() {
        for (const Rounding rounding :
             {Rounding::HalfAway, Rounding::AddHalfAway, Rounding::AddHalfUp, Rounding::FusedAddHalfUp}) {
            QCOMPARE(int8LevelOf(rounding, NAN), 0);
            QCOMPARE(int8LevelOf(rounding, INFINITY), 127);
            QCOMPARE(int8LevelOf(rounding, -INFINITY), -128);
        }
    }

    void magnitudeBinsFollowTheLogarithm() {
        for (int bin = 0; bin < magnitudeBins; ++bin) {
            for (const double within : {0.001, 0.5, 0.999}) {
                const auto x = static_cast<float>(std::exp2(lowestBinExponent + (bin + within) / binsPerOctave));
                QCOMPARE(magnitudeBin(x), bin);
                QCOMPARE(magnitudeBin(-x), bin);
            }
        }
        QCOMPARE(magnitudeBin(0), 0);
        QCOMPARE(magnitudeBin(3e38F), magnitudeBins - 1);
    }
};

QTEST_APPLESS_MAIN(QuantizerTest)
#include "quantizer_test.moc"
