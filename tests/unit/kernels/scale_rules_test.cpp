#include <rapidcheck.h>

#include <QTest>
#include <array>

#include "kernels/tallies.h"

using namespace kvscope;
using enum Rounding;
using enum ScaleRule;

namespace {

constexpr int groupSize = 32;
using Group = std::array<float, groupSize>;
using Codes = std::array<uint32_t, groupSize>;

// Exact in f16 and bf16. The last is a tie for 8-bit integers.
constexpr std::array workedValues{0.40625F, -1.1875F, 3.125F, -0.0703125F, 2.3125F, -2.625F, 0.84375F, 1.5625F};

struct Scheme {
    const char* name;
    Quantizer quantizer;
    StoredScale stored;  // of the worked values
    std::array<uint32_t, workedValues.size()> codes;
};

Quantizer grouped(Element element, ScaleRule rule, Rounding rounding, ScaleType scaleType) {
    return {element, rule, rounding, scaleType, groupSize};
}

Quantizer dividing(Quantizer quantizer, Scalar arithmetic = Scalar::F32) {
    quantizer.divides = true;
    quantizer.arithmetic = arithmetic;
    return quantizer;
}

Quantizer withLevels(Quantizer quantizer, std::initializer_list<float> levels) {
    std::ranges::copy(levels, quantizer.levels);
    return quantizer;
}

Quantizer e2m1(ScaleRule rule, Rounding rounding, ScaleType scaleType) {
    return withLevels(grouped(Element::Table4, rule, rounding, scaleType),
                      {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6});
}

StoredScale inF32(float scale, float offset = 0) {
    return {bitCast<uint32_t>(scale), bitCast<uint32_t>(offset)};
}

// Worked from each engine's published formula. Signed integers have their zero code added.
std::vector<Scheme> schemes() {
    constexpr ScaleType f32 = ScaleType::F32;
    constexpr ScaleType f16 = ScaleType::F16;
    Quantizer unfitted = grouped(Element::Int4, RefittedZero, HalfEven, f32);
    unfitted.refitRounds = 0;
    const Quantizer iq4 = withLevels(grouped(Element::Table4, RefittedScale, HalfAway, f16),
                                     {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
    const Quantizer norm =
        withLevels(grouped(Element::Table3, Norm, HalfAway, f16), {-0.4, -0.25, -0.125, -0.05, 0.05, 0.125, 0.25, 0.4});
    return {
        {"e4m3", grouped(Element::E4m3, None, HalfEven, f32), {}, {0x2d, 0xba, 0x44, 0x99, 0x41, 0xc2, 0x36, 0x3c}},
        {"e5m2", grouped(Element::E5m2, None, HalfEven, f32), {}, {0x36, 0xbd, 0x42, 0xac, 0x41, 0xc1, 0x3b, 0x3e}},
        {"scaled e4m3",
         grouped(Element::E4m3, AbsMax, HalfEven, f32),
         inF32(0.00697544636F),
         {0x67, 0xf3, 0x7e, 0xd2, 0x7a, 0xfc, 0x6f, 0x76}},
        {"vLLM int8",
         grouped(Element::Int8, AbsMax, AddHalfAway, f32),
         inF32(0.0246062987F),
         {145, 80, 255, 125, 222, 21, 162, 192}},
        {"truncating",
         grouped(Element::Int8, AbsMax, Truncate, f32),
         inF32(0.0246062987F),
         {144, 80, 255, 126, 221, 22, 162, 191}},
        {"vLLM int4", grouped(Element::Int4, IntegerZero, AddHalfAway, f32), {0x3ec44447}, {8, 4, 15, 7, 13, 0, 9, 11}},
        {"nvfp4", e2m1(AbsMax, HalfEven, ScaleType::E4m3), {0x30}, {2, 12, 7, 8, 6, 15, 3, 5}},
        {"SGLang fp4", e2m1(PowerOfTwo, HalfAway, ScaleType::E8m0), {127}, {1, 10, 5, 8, 4, 13, 2, 3}},
        {"MLX 4",
         dividing(grouped(Element::Int4, SnappedEdge, HalfAway, f32)),
         inF32(-0.390625F, 3.125F),
         {7, 11, 0, 8, 2, 15, 6, 4}},
        {"MLX 8",
         dividing(grouped(Element::Int8, SnappedEdge, HalfAway, f32)),
         inF32(-0.0224820152F, 3.125F),
         {121, 192, 0, 142, 36, 255, 101, 70}},
        {"quanto",
         dividing(grouped(Element::Int4, MinMax, HalfEven, f16), Scalar::F16),
         {0x3622, 0xc140},
         {8, 4, 15, 7, 13, 0, 9, 11}},
        {"HQQ", unfitted, inF32(1 / 2.6086957F, 6.8478265F), {8, 4, 15, 7, 13, 0, 9, 11}},
        {"KIVI",
         dividing(grouped(Element::Int2, MinMax, HalfEven, f16), Scalar::F16),
         {0x3fab, 0xc140},
         {2, 1, 3, 1, 3, 0, 2, 2}},
        {"q8_0", grouped(Element::Int8, AbsMax, HalfAway, f16), {0x264d}, {145, 80, 255, 125, 222, 21, 162, 192}},
        {"q4_0", grouped(Element::Int4, SignedExtreme, FusedAddHalfUp, f16), {0xb640}, {7, 11, 0, 8, 2, 15, 6, 4}},
        {"q4_1", grouped(Element::Int4, MinMax, AddHalfUp, f16), {0x3622, 0xc140}, {8, 4, 15, 7, 13, 0, 9, 11}},
        {"q5_0", grouped(Element::Int5, SignedExtreme, FusedAddHalfUp, f16), {0xb240}, {14, 22, 0, 16, 4, 29, 12, 8}},
        {"q5_1", grouped(Element::Int5, MinMax, AddHalfUp, f16), {0x31ef, 0xc140}, {16, 8, 31, 14, 27, 0, 19, 23}},
        {"iq4_nl", iq4, {0xa614}, {6, 12, 0, 8, 1, 15, 5, 3}},
        {"norm", norm, {Half::encode(10.3416F)}, {4, 2, 6, 3, 6, 1, 4, 5}},
    };
}

Group workedGroup() {
    Group values;
    for (size_t index = 0; index < values.size(); ++index) values[index] = workedValues[index % workedValues.size()];
    return values;
}

struct Quantized {
    StoredScale stored;
    Codes codes;
    Group decoded;
};

Group decodeAll(const Quantizer& quantizer, const Codes& codes, const StoredScale& stored, float headScale = 1) {
    Group decoded;
    withElement(quantizer.element, [&]<Element E>(ElementTag<E>) {
        decodeRun<E>(quantizer, codes.data(), groupSize, decodingOf(quantizer, stored, headScale), decoded.data());
    });
    return decoded;
}

Quantized quantize(const Quantizer& quantizer, const Group& values, float headScale = 1) {
    Quantized result{};
    withElement(quantizer.element, [&]<Element E>(ElementTag<E>) {
        result.stored = quantizeGroup<E>(quantizer, values.data(), headScale, result.codes.data());
    });
    result.decoded = decodeAll(quantizer, result.codes, result.stored, headScale);
    return result;
}

}  // namespace

class ScaleRulesTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void workedValuesGetTheirCodes() {
        for (const Scheme& scheme : schemes()) {
            const Quantized found = quantize(scheme.quantizer, workedGroup());
            QVERIFY2(found.stored.scale == scheme.stored.scale, scheme.name);
            QVERIFY2(found.stored.offset == scheme.stored.offset, scheme.name);
            QVERIFY2(std::equal(scheme.codes.begin(), scheme.codes.end(), found.codes.begin()), scheme.name);
        }
    }

    void fusedReadsAgreeWithDecoding() {
        for (const Scheme& scheme : schemes()) {
            const Quantizer& quantizer = scheme.quantizer;
            const Quantized found = quantize(quantizer, workedGroup(), 0.7F);
            const GroupScale read = groupScaleOf(quantizer, found.stored);
            QVERIFY2(hasOffset(quantizer) == (read.offset != 0), scheme.name);
            for (int index = 0; index < groupSize; ++index) {
                double level = 0;
                withElement(quantizer.element,
                            [&]<Element E>(ElementTag<E>) { level = levelOf<E>(quantizer, found.codes[index]); });
                const double error = std::abs((level * read.scale + read.offset) * 0.7 - found.decoded[index]);
                QVERIFY2(error < (quantizer.arithmetic == Scalar::F32 ? 1e-6 : 5e-3), scheme.name);
            }
        }
    }

    void patchedScalesReadAsZeroOrNan() {
        for (const Scheme& scheme : schemes()) {
            if (scheme.quantizer.rule == None) continue;
            const Codes codes = quantize(scheme.quantizer, workedGroup()).codes;
            QVERIFY2(decodeAll(scheme.quantizer, codes, {}) == Group{}, scheme.name);
            const Group poisoned = decodeAll(scheme.quantizer, codes, nanScale(scheme.quantizer));
            QVERIFY2(std::ranges::all_of(poisoned, [](float x) { return std::isnan(x); }), scheme.name);
        }
    }

    void zerosStayZeros() {
        for (const Scheme& scheme : schemes()) QVERIFY2(quantize(scheme.quantizer, {}).decoded == Group{}, scheme.name);
    }

    void aNanSpreadsOnlyWhereAskedTo() {
        Group values = workedGroup();
        values[0] = NAN;
        Quantizer quantizer = grouped(Element::Int4, MinMax, HalfEven, ScaleType::F32);
        QCOMPARE(quantize(quantizer, values).decoded[5], -2.625F);
        quantizer.spreadsNan = true;
        QVERIFY(std::isnan(quantize(quantizer, values).decoded[5]));
    }

    void signedTablesBreakTiesByTheirRounding() {
        const Group ties{6, 0.25, 0.75, 1.25, 1.75, -2.5, -3.5, 5};
        const Group even{6, 0, 1, 1, 2, -2, -4, 4};
        const Group away{6, 0.5, 1, 1.5, 2, -3, -4, 6};
        QCOMPARE(quantize(e2m1(AbsMax, HalfEven, ScaleType::E4m3), ties).decoded, even);
        QCOMPARE(quantize(e2m1(AbsMax, HalfAway, ScaleType::E4m3), ties).decoded, away);
    }

    void aCorrectedNormIsKept() {
        Quantizer quantizer = schemes().back().quantizer;
        quantizer.rule = CorrectedNorm;
        double squares = 0;
        for (const float value : quantize(quantizer, workedGroup()).decoded) squares += value * value;
        QVERIFY(std::abs(std::sqrt(squares) / 10.3416 - 1) < 1e-3);
    }

    void runsEncodeAsSingleValuesDo() {
        QVERIFY(rc::check([] {
            Quantizer quantizer =
                grouped(Element::Int4, MinMax, static_cast<Rounding>(*rc::gen::inRange(0, 6)), ScaleType::F16);
            quantizer.arithmetic = *rc::gen::element(Scalar::F32, Scalar::F16, Scalar::Bf16);
            quantizer.divides = *rc::gen::arbitrary<bool>();
            Group values;
            for (float& value : values) value = 0.37F * static_cast<float>(*rc::gen::inRange(0, 31));
            Codes codes;
            encodeRun<Element::Int4>(quantizer, values.data(), groupSize,
                                     chooseScaleOfValues<Element::Int4>(quantizer, values.data(), 1), codes.data());
            RC_ASSERT(codes == quantize(quantizer, values).codes);
        }));
    }
};

QTEST_APPLESS_MAIN(ScaleRulesTest)
#include "scale_rules_test.moc"
