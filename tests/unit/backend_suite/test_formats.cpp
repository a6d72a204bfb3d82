#include "tests/unit/backend_suite/test_formats.h"

#include "engine/format/format.h"
#include "engine/format/format_rules.h"
#include "engine/support/input_error.h"
#include "tests/unit/backend_suite/test_rows.h"

namespace kvscope::testing {
namespace {

constexpr const char* beyondPresets[] = {
    "e2m1+group=16+rule=pow2",
    "e4m3+rule=absmax+group=16+scale_type=bf16",
    "int8+group=16+rule=minmax+scale_type=e4m3",
    "int5+group=16",
    "int3+group=32+rule=int_zero+scale_type=f16",
    "int3+group=32+rule=refit_zero+refits=3",
    "int2+group=16+rule=signed",
    "lloyd3+group=16",
};

std::vector<TestSide> findDistinctSides() {
    std::vector<std::string> names;
    for (const Preset& preset : presets()) names.push_back(preset.name);
    names.insert(names.end(), std::begin(beyondPresets), std::end(beyondPresets));
    std::vector<TestSide> sides;
    std::vector<Quantizer> known;
    const auto add = [&](const std::string& name, const SideFormat& format) {
        for (const Scalar type : {Scalar::Bf16, Scalar::F16, Scalar::F32}) {
            const TestSide side{type == Scalar::Bf16 ? name : name + " in " + nameOf(type), format, type};
            const Quantizer quantizer = side.quantizerFor(largestHeadDim);
            if (std::ranges::find(known, quantizer) != known.end()) continue;
            known.push_back(quantizer);
            sides.push_back(side);
        }
    };
    for (const std::string& name : names) {
        const LayerFormat layer = parseFormat(name).usual;
        add(name, layer.sides[Keys]);
        add("V of " + name, layer.sides[Values]);
        if (layer.queries) add("Q of " + name, *layer.queries);
    }
    return sides;
}

TestSide randomSide(std::mt19937& engine) {
    const auto pick = [&]<typename T>(T& field, T last) {
        field = static_cast<T>(engine() % (static_cast<int>(last) + 1));
    };
    const auto pickFrom = [&](const auto& choices) { return choices[engine() % choices.size()]; };
    const char* element =
        pickFrom(std::array{"e4m3", "e5m2", "int8", "int5", "int4", "int3", "int2", "e2m1", "lloyd4", "lloyd3"});
    LayerFormat layer = parseFormat(element).usual;
    Quantizer& quantizer = layer.sides[Keys].quantizer;
    for (;;) {
        pick(quantizer.rule, ScaleRule::CorrectedNorm);
        pick(quantizer.rounding, Rounding::Truncate);
        pick(quantizer.scaleType, ScaleType::E8m0);
        pick(quantizer.arithmetic, Scalar::Bf16);
        for (bool* flag :
             {&quantizer.divides, &quantizer.overflows, &quantizer.spreadsNan, &quantizer.highestFromZero}) {
            pick(*flag, true);
        }
        quantizer.groupSize = quantizer.rule == ScaleRule::None ? 0 : pickFrom(std::array{0, 16, 32, 64});
        quantizer.scaleFloor = pickFrom(std::array{0.0F, 1e-4F});
        quantizer.refitRounds = pickFrom(std::array{1, 4, mostRefitRounds});
        try {
            requireSound(layer, element);
            return {element, layer.sides[Keys]};
        } catch (const InputError&) {
            continue;
        }
    }
}

}  // namespace

Quantizer TestSide::quantizerFor(int headDim) const {
    LayerFormat layer;
    layer.sides[Keys] = format;
    layer.sides[Keys].hadamard = {};
    return fitted(layer, name, headDim, modelType).sides[Keys].quantizer;
}

TestFormat TestFormat::named(std::string_view typed) {
    const Format format = parseFormat(typed);
    return {{{{format.name, format.usual.sides[Keys]}, {format.name, format.usual.sides[Values]}}}};
}

TestFormat TestFormat::random(std::mt19937& engine) {
    return {{randomSide(engine), randomSide(engine)}};
}

std::string TestFormat::name() const {
    return sides[Keys].name == sides[Values].name ? sides[Keys].name : sides[Keys].name + " with " + sides[Values].name;
}

bool TestFormat::fits(int headDim) const {
    return std::ranges::all_of(
        sides, [&](const TestSide& side) { return headDim % std::max(side.format.quantizer.groupSize, 1) == 0; });
}

PageLayout TestFormat::layoutFor(int heads, int headDim, int pageTokens, bool tokenMajor) const {
    return makePageLayout(sides[Keys].quantizerFor(headDim), sides[Values].quantizerFor(headDim), heads, headDim,
                          pageTokens, tokenMajor);
}

const std::vector<TestSide>& distinctSides() {
    static const std::vector<TestSide> sides = findDistinctSides();
    return sides;
}

std::vector<TestFormat> testFormats() {
    const std::vector<TestSide>& sides = distinctSides();
    std::vector<TestFormat> formats;
    for (const size_t distance : {size_t{0}, sides.size() / 3}) {
        for (size_t index = 0; index < sides.size(); ++index)
            formats.push_back({{sides[index], sides[(index + distance) % sides.size()]}});
    }
    return formats;
}

void addFormatRows() {
    QTest::addColumn<TestFormat>("format");
    for (const TestFormat& format : testFormats()) QTest::newRow(format.name().c_str()) << format;
}

}  // namespace kvscope::testing
