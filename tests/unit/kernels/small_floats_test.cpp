#include "kernels/small_floats.h"

#include <rapidcheck.h>

#include <QTest>

using namespace kvscope;

namespace {

// A float type as its definition has it, in f64.
struct Definition {
    int exponentBits;
    int mantissaBits;
    double largest;
    bool saturates;

    uint32_t signBit() const { return 1U << (exponentBits + mantissaBits); }

    // As if no exponent were set aside for infinity and NaN.
    double magnitudeOf(uint32_t code) const {
        const int exponent = static_cast<int>(code % signBit() >> mantissaBits);
        const double fraction = std::ldexp(code % (1U << mantissaBits), -mantissaBits);
        return std::ldexp(exponent == 0 ? 2 * fraction : 1 + fraction, exponent - bias());
    }

    double nearestTo(double x) const {
        const int step = std::max(std::ilogb(x), 1 - bias()) - mantissaBits;
        const double rounded = std::isinf(x) ? x : std::ldexp(std::nearbyint(std::ldexp(x, -step)), step);
        if (std::abs(rounded) <= largest) return rounded;
        return std::copysign(saturates ? largest : INFINITY, x);
    }

    int bias() const { return (1 << (exponentBits - 1)) - 1; }
};

template <typename Check>
void forEachType(const Check& check) {
    check(Half{}, Definition{5, 10, 65504, false});
    check(BrainFloat{}, Definition{8, 7, 0x1.fep127, false});
    check(E4m3{}, Definition{4, 3, 448, true});
    check(E5m2{}, Definition{5, 2, 57344, true});
}

template <typename Type>
bool roundsAsDefined(const Definition& definition, float x) {
    const float rounded = Type::decode(Type::encode(x));
    if (std::isnan(x)) return std::isnan(rounded);
    return rounded == definition.nearestTo(x) && std::signbit(rounded) == std::signbit(x);
}

}  // namespace

class SmallFloatsTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void everyCodeDecodesAsDefinedAndEncodesBack() {
        forEachType([]<typename Type>(Type, const Definition& definition) {
            QCOMPARE(Type::largest(), definition.largest);
            for (uint32_t code = 0; code < 2 * definition.signBit(); ++code) {
                const double magnitude = definition.magnitudeOf(code);
                if (magnitude > definition.largest) {
                    const bool infinite = code % (1U << definition.mantissaBits) == 0;
                    QVERIFY(infinite ? std::isinf(Type::decode(code)) : std::isnan(Type::decode(code)));
                } else {
                    QVERIFY(Type::decode(code) == (code < definition.signBit() ? magnitude : -magnitude));
                    QCOMPARE(Type::encode(Type::decode(code)), code);
                }
            }
        });
    }

    void everyTieAndItsNeighboursRoundAsDefined() {
        forEachType([]<typename Type>(Type, const Definition& definition) {
            for (uint32_t code = 0; definition.magnitudeOf(code) <= definition.largest; ++code) {
                const auto tie =
                    static_cast<float>((definition.magnitudeOf(code) + definition.magnitudeOf(code + 1)) / 2);
                for (const float x : {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, INFINITY)}) {
                    QVERIFY(roundsAsDefined<Type>(definition, x) && roundsAsDefined<Type>(definition, -x));
                }
            }
            QVERIFY(roundsAsDefined<Type>(definition, INFINITY) && roundsAsDefined<Type>(definition, -INFINITY));
        });
    }

    void anyFloatRoundsAsDefined() {
        forEachType([]<typename Type>(Type, const Definition& definition) {
            QVERIFY(rc::check([&] {
                const auto anyBits = rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<uint32_t>());
                for (const uint32_t bits : *rc::gen::container<std::vector<uint32_t>>(anyBits)) {
                    RC_ASSERT(roundsAsDefined<Type>(definition, bitCast<float>(bits)));
                }
            }));
        });
    }

    void bareCastsOverflow() {
        QCOMPARE(E4m3::decode(E4m3::encode(464, false)), 448.0F);
        QCOMPARE(E4m3::encode(-464.001F, false), E4m3::encode(NAN));
        QCOMPARE(E5m2::decode(E5m2::encode(61439, false)), 57344.0F);
        QCOMPARE(E5m2::decode(E5m2::encode(-61440, false)), -INFINITY);
    }

    void exponentsAloneRoundUp() {
        QCOMPARE(E8m0::encode(0.25F), 125U);
        QCOMPARE(E8m0::decode(E8m0::encode(0.2501F)), 0.5F);
        QVERIFY(std::isnan(E8m0::decode(E8m0::encode(NAN))));
    }

    void allNansShareOneCode() {
        const auto check = []<typename Type>(Type, auto&&...) {
            QVERIFY(std::isnan(Type::decode(Type::encode(NAN))));
            for (const uint32_t bits : {0x7f800001U, 0xff800001U, 0xffc00000U, 0x7fffffffU, 0xffffffffU}) {
                QCOMPARE(Type::encode(bitCast<float>(bits)), Type::encode(NAN));
            }
        };
        forEachType(check);
        check(Single{});
    }
};

QTEST_APPLESS_MAIN(SmallFloatsTest)
#include "small_floats_test.moc"
