#include "kernels/quantizer.h"

#include <rapidcheck.h>

#include <QTest>
#include <span>

#include "kernels/tallies.h"

using namespace kvscope;

namespace {

GroupRange rangeOf(std::span<const float> values) {
    return rangeOfValues(values.data(), static_cast<int>(values.size()));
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
    return {.element = *rc::gen::element(Element::Int8, Element::Int5, Element::Int4, Element::Int3, Element::Int2),
            .rule = *rc::gen::element(ScaleRule::AbsMax, ScaleRule::SignedExtreme, ScaleRule::MinMax),
            .rounding = *rc::gen::element(Rounding::HalfAway, Rounding::AddHalfAway, Rounding::AddHalfUp,
                                          Rounding::FusedAddHalfUp, Rounding::HalfEven),
            .divides = *rc::gen::arbitrary<bool>()};
}

int int8LevelOf(Rounding rounding, float x) {
    const Quantizer quantizer{Element::Int8, ScaleRule::AbsMax, rounding};
    return static_cast<int>(levelOf<Element::Int8>(quantizer, encode<Element::Int8>(quantizer, x, {})));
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
            const float headScale = *rc::gen::element(1.0F, 0.3F);
            withElement(quantizer.element, [&]<Element E>(ElementTag<E>) {
                if constexpr (isInteger(E)) {
                    const ChosenScale chosen = chooseScale<E>(quantizer, range, headScale);
                    const Decoding decoding = decodingOf(quantizer, chosen.stored, headScale);
                    for (const float value : values) {
                        const uint32_t code = encode<E>(quantizer, value, chosen);
                        RC_ASSERT(code <= topCode<E>);
                        // With a signed extreme, the other side has one code fewer.
                        const bool mayClip = quantizer.rule == ScaleRule::SignedExtreme && code == topCode<E>;
                        const float limit = std::abs(decoding.scale) * headScale * (mayClip ? 1 : 0.5F) +
                                            1e-6F * std::abs(range.extreme);
                        RC_ASSERT(std::abs(decode<E>(quantizer, code, decoding) - value) <= limit);
                    }
                }
            });
        }));
    }

    void scaledFloatsReachTheirLargestCodeWithoutSaturating() {
        QVERIFY(rc::check([] {
            const Quantizer quantizer{Element::E4m3, ScaleRule::AbsMax};
            const float extreme = rangeOf(anyGroup()).extreme;
            RC_PRE(extreme != 0.0F);
            const ChosenScale chosen = chooseScale<Element::E4m3>(quantizer, {extreme, extreme, extreme}, 1);
            const uint32_t code = encode<Element::E4m3>(quantizer, extreme, chosen);
            RC_ASSERT(E4m3::decode(code) == std::copysign(448.0F, extreme));
            RC_ASSERT_FALSE(
                fateOf<Element::E4m3>(quantizer, extreme, code, decodingOf(quantizer, chosen.stored, 1)).saturated);
        }));
    }

    void aHeadScaleMovesWhereACastSaturates() {
        const Quantizer quantizer{Element::E4m3};
        const uint32_t code = encode<Element::E4m3>(quantizer, 300, chooseScale<Element::E4m3>(quantizer, {}, 0.5F));
        QCOMPARE(decode<Element::E4m3>(quantizer, code, decodingOf(quantizer, {}, 0.5F)), 224.0F);
        QVERIFY(fateOf<Element::E4m3>(quantizer, 300, code, decodingOf(quantizer, {}, 0.5F)).saturated);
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
            RC_ASSERT(range.hasNan == 1U);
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
        QCOMPARE(int8LevelOf(Rounding::HalfEven, 2.5F), 2);
        QCOMPARE(int8LevelOf(Rounding::Truncate, -2.9F), -2);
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

    void portablePowerIsTheNearestFloat() {
        for (int step = 0; step < 4000; ++step) {
            const auto x = static_cast<float>(std::pow(1.02, step - 100));
            QVERIFY(portablePower(x, -0.3F) == static_cast<float>(std::pow(double{x}, double{-0.3F})));
        }
    }

    void aRefitEndsWithTheFirstRoundThatDoesNotImprove() {
        double errors[mostRefitRounds];
        for (int round = 0; round < mostRefitRounds; ++round) errors[round] = 100 - round;
        QCOMPARE(refitRoundsFor(errors), mostRefitRounds);
        errors[3] = errors[2];
        QCOMPARE(refitRoundsFor(errors), 4);
        errors[0] = NAN;
        QCOMPARE(refitRoundsFor(errors), 1);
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
