#include "engine/checkpoint/checkpoint.h"

#include <QTemporaryDir>
#include <QTest>
#include <cmath>
#include <format>
#include <fstream>

#include "engine/support/input_error.h"
#include "engine/support/json_file.h"
#include "tests/unit/tiny_model.h"

using namespace kvscope;
namespace fs = std::filesystem;

// tests/outside holds the figures that these descriptions give to those of transformers.
class CheckpointTest : public QObject {
    Q_OBJECT

    using Floats = std::vector<float>;
    using Tensors = std::map<std::string, StoredTensor>;

    QTemporaryDir m_root;
    fs::path m_original = m_root.filePath("original").toStdString();
    fs::path m_folder = m_root.filePath("changed").toStdString();
    std::optional<SafetensorsFile> m_weights;

    ModelDescription describe(std::string_view changes) const {
        nlohmann::json config = readJsonFile(m_original / "config.json");
        config.update(parseJson(changes, "the changes"));
        std::ofstream(m_folder / "config.json") << config;
        return readModelDescription(m_folder);
    }

    std::vector<int> windowsOf(std::string_view changes) const {
        std::vector<int> windows;
        for (const LayerDescription& layer : describe(changes).layers) windows.push_back(layer.window);
        return windows;
    }

    Checkpoint openWith(const Tensors& added) const {
        Tensors tensors = m_weights->tensors();
        tensors.insert(added.begin(), added.end());
        writeSafetensors(m_folder / "model.safetensors", tensors);
        return openCheckpoint(m_folder, describe("{}"));
    }

    // Of layer 1, whose names these are.
    GivenScales scalesOf(const std::map<std::string, std::vector<float>>& scales) const {
        Tensors tensors;
        for (const auto& [name, values] : scales) {
            const auto shape = values.size() == 1 ? std::vector<int64_t>{} : std::vector{std::ssize(values), 1L, 1L};
            tensors["model.layers.1.self_attn." + name] = {"F32", shape, std::as_bytes(std::span(values))};
        }
        return openWith(tensors).cacheScales.at(1);
    }

    template <typename Step>
    static QString refusalOf(const Step& step) {
        try {
            step();
            return "accepted";
        } catch (const InputError& error) {
            return error.what();
        }
    }

private Q_SLOTS:
    void initTestCase() {
        testing::writeTinyModel(m_original);
        m_weights.emplace(m_original / "model.safetensors");
    }

    void init() {
        fs::remove_all(m_folder);
        fs::create_directory(m_folder);
    }

    void fillsInEachFamilysDefaults() {
        using Windows = std::vector<int>;
        QCOMPARE(windowsOf(R"({"model_type": "Mistral"})"), (Windows{4096, 4096, 4096}));
        QCOMPARE(windowsOf(R"({"model_type": "mistral", "sliding_window": null})"), (Windows{0, 0, 0}));
        QCOMPARE(windowsOf(R"({"model_type": "qwen2", "use_sliding_window": true})"), (Windows{0, 0, 0}));
        QCOMPARE(windowsOf(R"({"model_type": "qwen2", "use_sliding_window": true, "max_window_layers": 2})"),
                 (Windows{0, 0, 4096}));
        QCOMPARE(describe(R"({"model_type": "qwen3"})").layers[0].headDim, 128);
        QCOMPARE(describe(R"({"model_type": "qwen2", "num_key_value_heads": null})").layers[0].kvHeads, 4);
    }

    void yarnLengthensTheContext() {
        QCOMPARE(describe(R"({"rope_scaling": {"type": "yarn", "factor": 4}})").trainedPositions, 4 * 4096);
    }

    void generationConfigNamesTheEndTokens() {
        QCOMPARE(describe(R"({"eos_token_id": 7})").endTokens, std::vector<int32_t>{7});
        writeFile(m_folder / "generation_config.json", R"({"eos_token_id": [8, 9]})");
        QCOMPARE(describe(R"({"eos_token_id": 7})").endTokens, (std::vector<int32_t>{8, 9}));
    }

    void acceptsOptionsThatChangeNothing() {
        const ModelDescription model = describe(R"({"quantization_config": null, "partial_rotary_factor": 1.0,
            "rope_interleaved": false, "rope_scaling": {}, "rope_parameters": {"partial_rotary_factor": 1.0},
            "sliding_window": 4096, "hidden_size": 128.0, "pretraining_tp": 2, "attention_dropout": 0.1})");
        QCOMPARE(model.ropes[0].inverseFrequencies, describe("{}").ropes[0].inverseFrequencies);
        QCOMPARE(model.layers[0].window, 0);
    }

    void refusesByName_data() {
        QTest::addColumn<QString>("changes");
        for (const auto& [named, changes] : std::initializer_list<std::pair<const char*, const char*>>{
                 {"quantization_config is", R"({"quantization_config": {"bits": 4, "group_size": 64}})"},
                 {"quant_algo", R"({"quantization_config": {"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}})"},
                 {"g.input_activations", R"({"quantization_config": {"quant_method": "compressed-tensors",
                      "config_groups": {"g": {"targets": ["Linear"], "input_activations": {"num_bits": 8}}}}})"},
                 {"is_causal", R"({"is_causal": false})"},
                 {"sliding_window is 64", R"({"sliding_window": 64})"},
                 {"sliding_window is 0", R"({"model_type": "mistral", "sliding_window": 0})"},
                 {"'mamba'", R"({"layer_types": ["full_attention", "mamba", "full_attention"]})"},
                 {"as long as num_hidden_layers", R"({"layer_types": ["full_attention"]})"},
                 {"no sliding_window", R"({"num_hidden_layers": 1, "layer_types": ["sliding_attention"]})"},
                 {"hidden_size is 130", R"({"hidden_size": 130})"},
                 {"hidden_size is 4096", R"({"hidden_size": 4096})"},
                 {"longrope", R"({"rope_scaling": {"type": "longrope", "long_factor": [1]}})"},
                 {"rope_scaling.factor is missing", R"({"rope_scaling": {"rope_type": "llama3"}})"},
                 {"rope_scaling.mrope_section", R"({"rope_scaling": {"mrope_section": [4, 6, 6]}})"},
                 {"rope_parameters.partial_rotary_factor", R"({"rope_parameters": {"partial_rotary_factor": 0.5}})"},
                 {"rope_parameters.full_attention", R"({"rope_parameters": {"full_attention": {"rope_theta": 9}}})"},
                 {"different rope_theta",
                  R"({"rope_parameters": {"rope_theta": 1e6}, "rope_scaling": {"type": "yarn", "factor": 4}})"}}) {
            QTest::newRow(named) << changes;
        }
    }

    void refusesByName() {
        QFETCH(QString, changes);
        const QString message = refusalOf([&] { describe(changes.toStdString()); });
        QVERIFY2(message.contains(QTest::currentDataTag()), qPrintable(message));
    }

    void anyValueOfAFieldIsRefusedOrSound() {
        const nlohmann::json sound = parseJson(R"({"model_type": "qwen3", "hidden_size": 128, "head_dim": 32,
            "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 3, "eos_token_id": [1],
            "max_position_embeddings": 4096, "use_sliding_window": true, "sliding_window": 8, "max_window_layers": 1,
            "layer_types": null, "rope_theta": 100, "rope_scaling": {"type": "yarn", "factor": 4, "beta_fast": 8,
            "beta_slow": 2, "mscale": 1, "mscale_all_dim": 1, "original_max_position_embeddings": 64}})",
                                               "");
        const nlohmann::json places = sound.flatten();
        for (const auto& place : places.items()) {
            for (const auto& value : parseJson(R"([null, true, "x", 0, 1, -1, 0.5, 1e9, 1e300, [], [[]], {}])", "")) {
                nlohmann::json changed = sound;
                changed[nlohmann::json::json_pointer(place.key())] = value;
                ModelDescription model;
                if (refusalOf([&] { model = describe(changed.dump()); }) != "accepted") continue;
                const Rope& rope = model.ropes.at(0);
                QVERIFY(model.trainedPositions > 0 && std::isnormal(rope.amplitude));
                QCOMPARE(2 * std::ssize(rope.inverseFrequencies), model.layers.at(0).headDim);
                QVERIFY(std::ranges::all_of(rope.inverseFrequencies, [](float x) { return std::isnormal(x); }));
            }
        }
    }

    void aStoredCopyOfTiedEmbeddingsIsNotLoadedTwice() {
        const Checkpoint checkpoint =
            openWith({{"lm_head.weight", m_weights->tensors().at("model.embed_tokens.weight")}});
        QVERIFY(checkpoint.head.isSameView(checkpoint.embeddings));
    }

    void onlyHarmlessTensorsMayBeLeftOver() {
        const StoredTensor vector = m_weights->tensors().at("model.norm.weight");
        const auto openWithExtra = [&](const char* name) { return refusalOf([&] { openWith({{name, vector}}); }); };
        QCOMPARE(openWithExtra("model.layers.0.self_attn.rotary_emb.inv_freq"), "accepted");
        QCOMPARE(openWithExtra("model.layers.0.self_attn.k_zero_point"), "accepted");
        QCOMPARE(openWithExtra("model.layers.0.self_attn.prob_output_scale"), "accepted");
        QVERIFY(openWithExtra("model.layers.0.self_attn.k_proj.weight_scale").contains("weight_scale"));
    }

    void readsScalesUnderEachExportersNames() {
        for (const auto& [keys, values, queries] :
             {std::array{"k_scale", "v_scale", "q_scale"},
              {"k_proj.k_scale", "v_proj.v_scale", "q_scale"},
              {"qkv_proj.k_scale", "qkv_proj.v_scale", "q_scale"},
              {"k_cache.scale", "v_cache.scale", "q.scale"},
              {"k_proj.output_scale", "v_proj.output_scale", "q_proj.output_scale"}}) {
            const GivenScales given = scalesOf({{keys, {2}}, {values, {3}}, {queries, {4}}});
            QCOMPARE(given.sides, (std::array{Floats{2}, Floats{3}}));
            QCOMPARE(given.queries, Floats{4});
            QCOMPARE(given.readByTgi, std::string_view(keys) == "k_scale");
        }
    }

    void aLoneScaleServesKeysAndValuesButNotQueries() {
        for (const std::string name : {"kv_scale", "k_scale"}) {
            const GivenScales given = scalesOf({{name, {2}}});
            QCOMPARE(given.sides, (std::array{Floats{2}, Floats{2}}));
            QVERIFY(given.queries.empty());
            QCOMPARE(given.readByTgi, name == "kv_scale");
        }
    }

    void aKvHeadTakesTheLargestScaleOfItsQueryHeads() {
        const GivenScales given = scalesOf({{"k_scale", {1, 2}}, {"v_scale", {3, 4}}, {"q_scale", {6, 5, 7, 8}}});
        QCOMPARE(given.sides, (std::array{Floats{1, 2}, Floats{3, 4}}));
        QCOMPARE(given.queries, (Floats{6, 8}));
        QVERIFY(!given.readByTgi);
    }

    void unusableScalesAreNamedButLeaveTheModelUsable() {
        for (const Floats& bad : {Floats{0}, Floats{NAN}, Floats{INFINITY}, Floats{1, -1}, Floats{1, 2, 3}}) {
            const GivenScales given = scalesOf({{"k_scale", bad}, {"v_scale", {1}}});
            QVERIFY(given.fault.find("layers.1.self_attn.k_scale") != std::string::npos);
            QVERIFY(given.sides[Keys].empty() && given.sides[Values].empty());
        }
        const GivenScales unset = scalesOf({{"k_scale", {-1}}, {"v_scale", {-1}}, {"q_scale", {0}}});
        QVERIFY(unset.fault.empty() && unset.sides[Keys].empty() && unset.queries.empty() && !unset.readByTgi);
    }

    void acceptsAQuantizationOfTheCacheAlone() {
        for (const char* quantization :
             {R"({"quant_method": "compressed-tensors", "config_groups": {}, "sparsity_config": {},
                  "kv_cache_scheme": {"num_bits": 8, "type": "float", "strategy": "tensor"}})",
              R"({"quant_method": "compressed-tensors", "config_groups": {"group_0": {"weights": null,
                  "targets": ["LlamaAttention"], "input_activations": {"strategy": "attn_head"}}}})",
              R"({"quant_method": "modelopt", "quant_algo": null, "kv_cache_quant_algo": "FP8"})",
              R"({"quant_method": "quark", "global_quant_config": {"weight": null},
                  "layer_quant_config": {"*k_proj": {"output_tensors": {"dtype": "fp8_e4m3"}}}})"}) {
            QCOMPARE(refusalOf([&] { describe(std::format(R"({{"quantization_config": {}}})", quantization)); }),
                     "accepted");
        }
    }

    void readsTheModelsTypeInBothSpellings() {
        QCOMPARE(describe(R"({"torch_dtype": "float16"})").type, Scalar::F16);
        QCOMPARE(describe(R"({"dtype": "float32"})").type, Scalar::F32);
        QCOMPARE(describe(R"({"dtype": "bfloat16"})").type, Scalar::Bf16);
    }

    void refusesATensorInTwoShards() {
        fs::copy_file(m_original / "model.safetensors", m_folder / "a.safetensors");
        fs::copy_file(m_original / "model.safetensors", m_folder / "b.safetensors");
        writeFile(m_folder / "model.safetensors.index.json",
                  R"({"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}})");
        QVERIFY(refusalOf([&] { openCheckpoint(m_folder, describe("{}")); }).contains("is in both"));
    }
};

QTEST_APPLESS_MAIN(CheckpointTest)
#include "checkpoint_test.moc"
