#include "engine/hub/model_source.h"

#include <QTemporaryDir>
#include <QTest>

#include "engine/catalog/cached_models.h"
#include "engine/catalog/hub_cache.h"
#include "engine/catalog/hub_settings.h"
#include "engine/hub/blob_file.h"
#include "engine/support/files.h"
#include "engine/support/input_error.h"
#include "tests/unit/tiny_model.h"

using namespace kvscope;
namespace fs = std::filesystem;

// What needs no server. tests/outside/test_hub.py has the rest.
class ModelSourceTest : public QObject {
    Q_OBJECT

    QTemporaryDir m_folder;
    fs::path m_home = m_folder.path().toStdString();

    static QString refusalOf(const std::string& name) {
        try {
            return ModelSource(name, {}).fetch(ModelPart::Config).c_str();
        } catch (const InputError& error) {
            return error.what();
        }
    }

private Q_SLOTS:
    void initTestCase() {
        qputenv("HOME", m_home.c_str());
        qputenv("HF_HUB_CACHE", "~/hub");
        qputenv("HF_HUB_OFFLINE", "1");
    }

    void listsOnlyCachedModelsThatCanRun() {
        QVERIFY(cachedModels().empty());
        const std::string commit(40, 'a');
        const auto cache = [&](const std::string& name) {
            const fs::path folder = m_home / "hub" / ("models--listed--" + name);
            testing::writeTinyModel(folder / "snapshots" / commit);
            fs::create_directories(folder / "refs");
            writeFile(folder / "refs" / "main", commit);
            return folder / "snapshots" / commit;
        };
        const fs::path whole = cache("whole");
        fs::remove(cache("no-weights") / "model.safetensors");
        writeFile(cache("bert") / "config.json", R"({"model_type": "bert"})");
        writeFile(cache("damaged") / "config.json", "{");
        const std::vector<CachedModel> models = cachedModels();
        QCOMPARE(models.size(), 1U);
        QCOMPARE(models[0].name, "listed/whole");
        QCOMPARE(models[0].layers, testing::tinyLayers);
        QCOMPARE(models[0].weightBytes, static_cast<int64_t>(fs::file_size(whole / "model.safetensors")));
        QVERIFY(isAtHand("listed/whole") && isAtHand(whole) && !isAtHand("listed/no-weights") && !isAtHand(""));

        // All that a description needs: the sizes, and the embeddings.
        std::string gguf = "GGUF";
        const auto add = [&](auto... numbers) {
            (gguf.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
        };
        const auto addText = [&](const std::string& text, auto... numbers) {
            add(uint64_t{text.size()});
            gguf += text;
            add(numbers...);
        };
        add(3, uint64_t{1}, uint64_t{7});
        addText("general.architecture", 8);
        addText("qwen2");
        for (const std::string key : {"block_count", "context_length", "embedding_length", "feed_forward_length"})
            addText("qwen2." + key, 4, 8);
        for (const std::string key : {"head_count", "layer_norm_rms_epsilon"}) addText("qwen2.attention." + key, 4, 1);
        addText("token_embd.weight", 2, uint64_t{8}, uint64_t{8}, 0, uint64_t{0});
        gguf.resize(1024);
        writeFile(whole / "tiny-F32.gguf", gguf);
        writeFile(whole / "cut-Q4_0.gguf", gguf.substr(0, 512));
        QCOMPARE(cachedModels().size(), 2U);
        QCOMPARE(cachedModels().back().name, "listed/whole/tiny-F32.gguf");
        QCOMPARE(cachedModels().back().weightBytes, 1024);
        QVERIFY(isAtHand("listed/whole:f32") && isAtHand(whole / "tiny-F32.gguf") && !isAtHand("listed/whole:Q4_0"));
    }

    void writesTheHomeFolderAsATilde() {
        QCOMPARE(withoutHome(m_home / "models" / "a"), "~/models/a");
        QCOMPARE(withoutHome(m_home.string() + "x/a"), m_home.string() + "x/a");
    }

    void onlyValidNamesGoToTheHub() {
        for (const char* name : {"gpt2", "Qwen/Qwen2.5-0.5B", "a_b/c_d"}) {
            QVERIFY2(refusalOf(name).contains("HF_HUB_OFFLINE"), name);
        }
        for (const char* name : {"", "/a", "./a", "a/", "a/b/c", "a/..", "a/b--c", "a b", "a/b?c", "é", "~/a"}) {
            QVERIFY2(refusalOf(name).contains("Cannot open the model folder"), name);
        }
        QVERIFY(refusalOf("https://huggingface.co/a/b").contains("OWNER/NAME"));
    }

    void aFolderMayStartWithTheHomeFolder() {
        fs::create_directory(m_home / "model");
        QVERIFY(refusalOf("~/model").contains("has no config.json"));
        writeFile(m_home / "model/config.json", "{}");
        QCOMPARE(ModelSource("~/model", {}).fetch(ModelPart::Config), m_home / "model");
    }

    void findsWhatTheCacheHolds() {
        HubCache cache(m_home / "hub", "owner/name");
        cache.prepareForBlobs();
        writeFile(cache.blob("etag"), "{}");
        const std::string commit(40, 'a');
        cache.link(commit, "config.json", "etag");
        ModelSource source("owner/name", {});
        QCOMPARE(source.fetch(ModelPart::Config), m_home / "hub/models--owner--name/snapshots" / commit);
        QVERIFY_THROWS_EXCEPTION(InputError, source.fetch(ModelPart::Weights));
    }

    // The hashes are those of `git hash-object` and `sha256sum`.
    void checksBothKindsOfHash() {
        for (const char* etag : {"f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f",
                                 "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"}) {
            BlobFile file(m_home / "blob");
            file.writeAt(0, "abcd");
            QVERIFY(!matchesEtag(m_home / "blob", etag, [] {}));
            file.writeAt(2, "c");
            QVERIFY(matchesEtag(m_home / "blob", etag, [] {}));
        }
    }
};

QTEST_APPLESS_MAIN(ModelSourceTest)
#include "model_source_test.moc"
