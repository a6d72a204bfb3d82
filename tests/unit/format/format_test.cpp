#include "engine/format/format.h"

#include <QTemporaryDir>
#include <QTest>
#include <format>
#include <random>

#include "engine/format/axis_table.h"
#include "engine/format/plan_file.h"
#include "engine/format/typed_values.h"
#include "engine/support/files.h"
#include "tests/unit/refusal.h"

using namespace kvscope;

namespace {

LayerFormat layerOf(std::string_view typed) {
    return parseFormat(typed).usual;
}

SideFormat keysOf(std::string_view typed, int headDim = 128, Scalar modelType = Scalar::Bf16) {
    return fitted(layerOf(typed), typed, headDim, modelType).sides[Keys];
}

// The format with every axis written out, on top of no preset.
std::string spelledOut(const Format& format) {
    std::string text = "f32";
    for (const auto& [axis, values] : readAxes(format)) {
        for (size_t index = 0; index < values.size(); ++index) {
            const std::string prefix = values.size() > 1 ? std::string{letterOf(allTargets[index]), '.'} : "";
            if (!values[index].empty()) text += std::format("+{}{}={}", prefix, axis->name, values[index]);
        }
    }
    return text;
}

// Which layers are quantized, as in "-xx-".
std::string quantizedLayers(std::string_view typed, int count) {
    std::string marks;
    for (const LayerFormat& layer : parseFormat(typed).layers(count)) marks += layer == unquantizedLayer() ? '-' : 'x';
    return marks;
}

}  // namespace

class FormatTest : public QObject {
    Q_OBJECT

    QTemporaryDir m_folder;

    std::string planWith(std::string_view text) const {
        const std::string path = m_folder.filePath("My plan+é.JSON").toStdString();
        writeFile(path, text);
        return path;
    }

private Q_SLOTS:
    // K and V of one token of a head of 128, as each engine stores them.
    void takesTheEnginesBytes() {
        for (const auto& [name, bytes] :
             std::initializer_list<std::pair<const char*, int>>{{"fp32", 1024},
                                                                {"bf16", 512},
                                                                {"fp8_e5m2", 256},
                                                                {"int8_per_token_head", 264},
                                                                {"q8_0", 8 * 34},
                                                                {"q5_0", 8 * 22},
                                                                {"q5_1", 8 * 24},
                                                                {"q4_0", 8 * 18},
                                                                {"q4_1", 8 * 20},
                                                                {"llama.cpp:iq4_nl", 8 * 18},
                                                                {"vllm:fp8", 256},
                                                                {"vllm:int4_per_token_head", 136},
                                                                {"vllm:nvfp4", 144},
                                                                {"vllm:turboquant_k8v4", 196},
                                                                {"vllm:turboquant_4bit_nc", 134},
                                                                {"vllm:turboquant_k3v4_nc", 118},
                                                                {"vllm:turboquant_3bit_nc", 102},
                                                                {"diffulex:fp32", 512},
                                                                {"mlx:4bit", 144},
                                                                {"vllm-mlx:8bit", 272},
                                                                {"transformers:hqq2", 80},
                                                                {"transformers:quanto4", 144},
                                                                {"kivi:2bit", 96}}) {
            const LayerFormat layer = fitted(layerOf(name), name, 128, Scalar::F16);
            const PageLayout page =
                makePageLayout(layer.sides[Keys].quantizer, layer.sides[Values].quantizer, 1, 128, 16);
            QVERIFY2(page.pageBytes() == size_t{16} * bytes, name);
            QVERIFY2(bitsPerValue(layerOf(name), 128) == bytes * 8.0 / 256, name);
        }
    }

    void everyPresetIsDocumentedAndCanBeTypedOut() {
        for (const Preset& preset : presets()) {
            const char* const name = preset.name.c_str();
            QVERIFY2(&findPreset(preset.name) == &preset && !preset.about.empty() && !preset.verified.empty(), name);
            QVERIFY2(
                preset.engine == plainEngine || (preset.name.starts_with(preset.engine + ":") && !preset.flag.empty() &&
                                                 !preset.version.empty() && !preset.backend.empty()),
                name);
            // Typed, a term without effect would be refused.
            const Format format = parseFormat(preset.name);
            QVERIFY2(layerOf(preset.axes) == format.usual, name);
            const Format again = parseFormat(spelledOut(format));
            QVERIFY2(again.usual == format.usual && again.paging == format.paging, name);
        }
    }

    void anyTermsAreRefusedOrMeanWhatTheyShow() {
        std::mt19937 random(1);
        const auto anyOf = [&](const auto& items) { return items[random() % std::size(items)]; };
        const std::array<std::string_view, 7> numbers{"0", "1", "16", "32", "64", "-1", "0.5"};
        int accepted = 0;
        for (int round = 0; round < 4000; ++round) {
            std::string typed = anyOf(presets()).name;
            for (unsigned terms = 1 + random() % 3; terms > 0; --terms) {
                const Axis axis = anyOf(axes());
                const std::string_view value = anyOf(split(axis.value.help, '|'));
                typed +=
                    std::format("+{}{}={}", isPerTarget(axis.scope) ? anyOf(std::array{"", "", "k.", "v.", "q."}) : "",
                                axis.name, std::isupper(value.front()) != 0 ? anyOf(numbers) : value);
            }
            if (!refusalOf([&] { parseFormat(typed); }).isEmpty()) continue;
            ++accepted;
            const Format format = parseFormat(typed);
            const Format again = parseFormat(spelledOut(format));
            QVERIFY2(spelledOut(again) == spelledOut(format) && again.paging == format.paging, typed.c_str());
        }
        QVERIFY(accepted > 500);
    }

    void aTypedAxisOutranksItsPreset() {
        QVERIFY(keysOf("vllm:int4_per_token_head+signs=0").hadamard.negated == Hadamard().negated);
        QVERIFY(std::ranges::equal(keysOf("llama.cpp:iq4_nl+element=e2m1").quantizer.levels,
                                   keysOf("e2m1").quantizer.levels));
        QVERIFY(keysOf("llama.cpp:iq4_nl+element=lloyd4+rule=norm").normalLevels == keysOf("lloyd4").normalLevels);
        QVERIFY(layerOf("llama.cpp:iq4_nl+element=table4") == layerOf("llama.cpp:iq4_nl"));
    }

    void anAcceptedAxisReadsBackAsTyped() {
        for (const Axis& axis : axes()) {
            // These show another name for some values.
            if (!axis.value.get || axis.name == "element" || axis.name == "raw_q") continue;
            for (const std::string_view choice : split(axis.value.help, '|')) {
                const std::string value(std::isupper(choice.front()) != 0 ? "64" : choice);
                for (const Preset& preset : presets()) {
                    const std::string typed = std::format("{}+{}={}", preset.name, axis.name, value);
                    if (!refusalOf([&] { parseFormat(typed); }).isEmpty()) continue;
                    const std::vector<AxisReading> readings = readAxes(parseFormat(typed));
                    const auto own = std::ranges::find(readings, &axis, &AxisReading::axis);
                    const auto isTyped = [&](const std::string& shown) { return shown.starts_with(value); };
                    QVERIFY2(own != readings.end() && std::ranges::any_of(own->values, isTyped), typed.c_str());
                }
            }
        }
    }

    void knowsAPresetHoweverItIsSpelled() {
        QCOMPARE(presetOf(" VLLM:int8_per_token_head @2026-05"), &findPreset("vllm:int8_per_token_head@2026-04"));
        for (const char* typed : {"q4_0+sinks=4", "int4", "k=q8_0,v=q4_0", "q4_0@mine.json"})
            QVERIFY2(presetOf(typed) == nullptr, typed);
    }

    void addsAxesInAnyOrderAndSpelling() {
        LayerFormat expected = layerOf("q4_0");
        expected.sinks = 4;
        expected.sides[Keys].centred = true;
        for (SideFormat& side : expected.sides) side.hadamard.size = Hadamard::largestThatDivides;
        QVERIFY(layerOf("q4_0+sinks=4+k.centre+rotate") == expected);
        QVERIFY(layerOf(" Q4_0 + Rotate=ON + center + sinks=2 + sinks=4") == expected);

        const SideFormat side = keysOf("int3+residual=128+group=64+rule=minmax");
        QVERIFY(side.quantizer.element == Element::Int3 && side.quantizer.rule == ScaleRule::MinMax);
        QVERIFY(side.quantizer.groupSize == 64 && side.timing == (Timing{Moment::Sliding, 128}));
    }

    void aPlusInAnExponentStartsNoAxis() {
        QVERIFY(keysOf("e4m3+scale=1e+05+divide") == keysOf("e4m3+divide+scale=100000"));
    }

    void aResidualKeepsThePresetsKindOfWindow() {
        QVERIFY(keysOf("transformers:quanto4+residual=64").timing == (Timing{Moment::Redo, 64}));
        QVERIFY(keysOf("transformers:quanto4+when=write").timing == Timing{});
        QVERIFY(keysOf("mlx:4bit+start=5000").timing == (Timing{Moment::OnWrite, 5000}));
        const LayerFormat kivi = layerOf("kivi:2bit+residual=128");
        QVERIFY(kivi.sides[Keys].timing == (Timing{Moment::Blocks, 128}));
        QVERIFY(kivi.sides[Values].timing == (Timing{Moment::Sliding, 128}));
    }

    void setsKeysAndValuesApart() {
        for (const char* typed : {"k=q8_0,v=q4_0", "V=Q4_0, K=q8_0"}) {
            const Format format = parseFormat(typed);
            QCOMPARE(format.name, typed);
            QVERIFY(format.usual.sides == (std::array{layerOf("q8_0").sides[Keys], layerOf("q4_0").sides[Values]}));
        }
        QVERIFY(layerOf("k=q4_0+rotate,v=q4_0+sinks=4") == layerOf("q4_0+k.rotate+sinks=4"));
        QVERIFY(layerOf("k=llama.cpp:q8_0,v=llama.cpp:f16").queries == layerOf("llama.cpp:q8_0").queries);
        QVERIFY(!layerOf("k=bf16,v=vllm:fp8").queries);
        QCOMPARE(parseFormat("k=tgi:fp8_e5m2,v=diffulex:bf16+page=8").paging.pageTokens, 8);
    }

    void aPinGivesTheBehaviourOfItsMonth() {
        const auto roundingIn = [](const std::string& month) {
            return keysOf("vllm:int8_per_token_head@" + month).quantizer.rounding;
        };
        QVERIFY(roundingIn("2026-04") == Rounding::Truncate && roundingIn("2026-05") == Rounding::Truncate);
        QVERIFY(roundingIn("2026-07") == Rounding::AddHalfAway);
        QCOMPARE(keysOf("llama.cpp:q4_0@2025-12").hadamard.size, 1);
    }

    void skipsLayers() {
        QCOMPARE(quantizedLayers("k=q8_0+skip=0,2..3,-1,v=q4_0", 7), "-x--xx-");
        QCOMPARE(quantizedLayers("vllm:turboquant_k8v4", 6), "--xx--");
        QCOMPARE(quantizedLayers("vllm:turboquant_k8v4", 3), "-x-");
        QCOMPARE(quantizedLayers("vllm:turboquant_k8v4", 1), "x");
        QVERIFY(refusalOf([] { quantizedLayers("q4_0+skip=3", 3); }).contains("layers 0 to 2"));
        QVERIFY(refusalOf([] { quantizedLayers("q4_0+skip=-1..0", 3); }).contains("backwards"));
    }

    void fitsAModel() {
        QVERIFY(keysOf("model", 64, Scalar::F16).quantizer.element == Element::F16);
        const Quantizer quanto = keysOf("transformers:quanto4", 64, Scalar::F32).quantizer;
        QVERIFY(quanto.scaleType == ScaleType::F32 && quanto.arithmetic == Scalar::F32);
        QCOMPARE(keysOf("llama.cpp:q4_0", 256).hadamard.size, 256);
        QCOMPARE(keysOf("llama.cpp:q4_0", 192).hadamard.size, 64);
        QCOMPARE(keysOf("llama.cpp:q4_0", 96).hadamard.size, 1);
        QVERIFY(refusalOf([] { keysOf("vllm:int4_per_token_head", 96); }).contains("+rotate=32"));
        const QString message = refusalOf([] { keysOf("q4_0", 80); });
        QVERIFY2(message.contains("80") && message.contains("+group=16") && message.contains("int8_per_token_head") &&
                     !message.contains("q8_0"),
                 qPrintable(message));
    }

    // Max (1960) gives 0.2451 and 2.152 for eight levels.
    void scalesLloydMaxLevelsToAUnitVector() {
        const Quantizer quantizer = keysOf("vllm:turboquant_3bit_nc", 64).quantizer;
        QVERIFY(std::abs(quantizer.levels[4] * 8 - 0.2451) < 2e-4 && std::abs(quantizer.levels[0] * 8 + 2.152) < 2e-3);
    }

    // From torch.bernoulli(torch.full((256,), 0.5)) with the seed 0x9E3779B9.
    void drawsVllmsSigns() {
        const auto signsOf = [](const char* name) {
            const auto words = keysOf(name).hadamard.negated;
            return std::vector(words.begin(), words.begin() + 256 / 32);
        };
        QCOMPARE(signsOf("vllm:int4_per_token_head"),
                 signsOf("int4+rotate+signs=2f6ac8a9e4acf7f7392cbb957cba0849e747b55bebb305457b764fdcf5cbfd50"));
    }

    void refusesWithTheReason() {
        for (const auto& [typed, reason] : std::initializer_list<std::pair<const char*, const char*>>{
                 {"q8", "'q8_0'"},
                 {"k=bf16,v=fp8e4m3", "'fp8_e4m3'"},
                 {"", "no format"},
                 {"vlm:fp8", "'vllm:fp8'"},
                 {"k=q8_0", "k=q8_0,v=q4_0"},
                 {"q8_0,q4_0", "its own --format"},
                 {"k=q8_0,k=q4_0", "Cannot read"},
                 {"k=q8_0,v=q4_0,v=bf16", "Cannot read"},
                 {"q4_0+", "no axis after"},
                 {"q4_0+sink=4", "'sinks'"},
                 {"q4_0+sinks", "whole number"},
                 {"q4_0+rule=min-max", "nearest is minmax"},
                 {"q4_0+group=48", "16, 32, 64"},
                 {"q4_0+floor=1", "no effect"},
                 {"q4_0+rotate+signs=f+seed=1", "would overwrite +signs=f"},
                 {"bf16+group=32", "8 bits or fewer"},
                 {"q4_0+v.centre", "for K"},
                 {"q4_0+k.sinks=4", "share"},
                 {"q4_0+q.rotate", "rotated as K"},
                 {"q4_0+q.group=32", "q.element"},
                 {"e4m3+rule=minmax", "for integers"},
                 {"int4+rule=norm", "for tables"},
                 {"int8+rule=int_zero", "four bits"},
                 {"table4", "+levels"},
                 {"table3+levels=1,2", "8 numbers"},
                 {"kivi:2bit+residual=48", "multiple of the group"},
                 {"transformers:hqq4+when=sliding", "when=redo"},
                 {"transformers:fp8+residual=8", "on write"},
                 {"vllm:fp8+q.scale=running", "q.scale=first"},
                 {"e4m3+scale=0", "a number from"},
                 {"e4m3+scale=nan", "one of"},
                 {"k=tgi:fp8_e5m2,v=diffulex:bf16", "disagree on page"},
                 {"k=q8_0+sinks=1,v=q4_0+sinks=2", "disagree on sinks"},
                 {"vllm:fp8@2026-04", "only one behaviour"},
                 {"vllm:int8_per_token_head@2025-01", "did not exist"},
                 {"llama.cpp:q4_0@2026-13", "not a month"},
                 {"plan.json+sinks=4", "stands alone"},
                 {"q4_0+skip=a", "0,4..7,-1"}}) {
            const QString message = refusalOf([name = typed] { parseFormat(name); });
            QVERIFY2(message.contains(reason), qPrintable(typed + (": " + message)));
        }
    }

    void aPlanSetsEachLayer() {
        const Format plan = parseFormat(planWith(
            "\xEF\xBB\xBF{\"format\": \"q4_0+skip=0\",\r\n \"layers\": {\"2, -1\": \"k=q8_0,v=q4_0+page=64\"}}\r\n"));
        const LayerFormat mixed = layerOf("k=q8_0,v=q4_0");
        QVERIFY(plan.layers(5) == (std::vector{unquantizedLayer(), layerOf("q4_0"), mixed, layerOf("q4_0"), mixed}));
        QCOMPARE(plan.paging.pageTokens, 64);
        const Format list = parseFormat(planWith(R"({"layers": ["bf16", "vllm:turboquant_k8v4"]})"));
        QVERIFY(list.layers(2) == (std::vector{layerOf("bf16"), layerOf("vllm:turboquant_k8v4")}));
        QVERIFY(parseFormat(planWith(planOf("kivi:4bit+sinks=4"))).layers(1).front() == layerOf("kivi:4bit+sinks=4"));
    }

    void refusesABadPlanWithTheReason() {
        for (const auto& [text, reason] : std::initializer_list<std::pair<const char*, const char*>>{
                 {"[", "not valid JSON"},
                 {"[]", "neither"},
                 {R"({"format": 4})", "in quotes"},
                 {R"({"format": "bf16", "layer": {}})", "'layers'"},
                 {R"({"layers": {"x": "bf16"}})", "key 'x'"},
                 {R"({"layers": {"0": "q8"}})", "'q8_0'"},
                 {R"({"layers": {"3": "bf16"}})", "layers 0 to 2"},
                 {R"({"layers": ["bf16"]})", "lists 1 layers"},
                 {R"({"format": "other.json"})", "stands alone"},
                 {R"({"layers": {"2": "bf16", "-1": "q8_0"}})", "layer 2 both"},
                 {R"({"layers": {"0": "q8_0+skip=1"}})", "move +skip=1"},
                 {R"({"format": "mlx:4bit", "layers": {"0": "tgi:fp8_e5m2"}})", "disagree on page"}}) {
            const std::string path = planWith(text);
            const QString message = refusalOf([&] { parseFormat(path).layers(3); });
            QVERIFY2(message.contains(reason) && message.contains("My plan"), qPrintable(text + (": " + message)));
        }
    }
};

QTEST_APPLESS_MAIN(FormatTest)
#include "format_test.moc"
