#include <ranges>

#include "engine/cache/prefix_cache.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/plain_store.h"
#include "tests/unit/backend_suite/reference_cache.h"
#include "tests/unit/cache/cache_walk.h"

using namespace kvscope;
using namespace kvscope::testing;

namespace {

// Windows and starts are cut down, so that short sequences pass them many times. Those with "|" set each layer.
constexpr const char* walkedFormats[] = {
    "fp32",
    "k=q8_0,v=q4_1",
    "q4_0+page=5",
    "q4_0+unpaged",
    "tgi:fp8_e5m2",
    "vllm:fp8",
    "vllm:int4_per_token_head",
    "llama.cpp:q4_0",
    "q4_0+raw=first+chunk=12",
    "q4_0+raw=prompts+chunk=12",
    "q4_0+raw=all+token_major",
    "mlx:4bit+start=30+chunk=20+page=32",
    "q4_0+sinks=4",
    "q4_0+sinks=19+centre+rotate",
    "q4_1+residual=20+sinks=3",
    "q4_1+when=blocks+residual=24",
    "q4_1+k.residual=7+v.when=blocks+v.residual=18",
    "kivi:2bit",
    "kivi:4bit+unpaged=off+residual=64+sinks=5+centre",
    "transformers:quanto4+residual=10",
    "transformers:quanto2+residual=10+unpaged=off+expand=off+sinks=2+chunk=16",
    "transformers:hqq4+residual=12",
    "transformers:hqq2+residual=12+unpaged=off",
    "vllm-mlx:4bit+start=25+page=16",
    "transformers:fp8",
    "vllm:fp8-calculated+chunk=24",
    "e4m3+scale=first+per_head+sinks=2",
    "diffulex:fp8_e4m3+limit=3",
    "diffulex:fp8_e5m2-distinct+limit=3+chunk=16",
    "e4m3+scale=running+limit=3",
    "q4_0+skip=1",
    "q8_0|q4_1+residual=9+sinks=3|kivi:2bit",
    "transformers:hqq4+residual=12|q8_0+raw=prompts|vllm-mlx:8bit+start=25",
};

Format formatOf(const QString& typed) {
    const QStringList names = typed.split('|');
    Format format = parseFormat(names.front().toStdString());
    for (int layer = 1; layer < names.size(); ++layer) {
        const std::string name = names[layer].toStdString();
        format.planned.push_back({name, LayerList::read(std::to_string(layer)), parseFormat(name).usual});
    }
    if (names.size() > 1) format.paging = {};
    return format;
}

CacheShape shapeOf(const QString& typed, Scalar type, int longest) {
    return shapeCache(formatOf(typed), unevenLayers, type, 16, longest);
}

void addWalkedRows() {
    QTest::addColumn<QString>("format");
    for (const char* name : walkedFormats) QTest::newRow(name) << name;
}

}  // namespace

class KvCacheTest : public QObject {
    Q_OBJECT

    std::unique_ptr<Backend> m_backend = openCpuBackend(1);

private Q_SLOTS:
    void holdsAndAttendsAsADenseModelDoes_data() { addWalkedRows(); }

    void holdsAndAttendsAsADenseModelDoes() {
        QFETCH(QString, format);
        int refusals = 0;
        for (const Scalar type : computeTypes) {
            CachePlan plan = planCache(shapeOf(format, type, CacheWalk::longest), {2, CacheWalk::longest, 45, 45});
            plan.codePages = plan.shape.paging.unpaged ? 3 : plan.codePages * 2 / 3;
            plan.rawPages = std::min(plan.rawPages, 9);
            CacheWalk walk(*m_backend, plan, qChecksum(format.toUtf8()) + static_cast<uint32_t>(type));
            for (int action = 0; action < (type == Scalar::F32 ? 250 : 80); ++action) {
                walk.doSomething();
                QVERIFY2(!QTest::currentTestFailed(), qPrintable(QString("%1, %2").arg(nameOf(type)).arg(action)));
            }
            walk.evictAll();
            refusals += walk.refusals;
        }
        QVERIFY(refusals > 0);
    }

    void aSharedLayerIsReadAsItsOwnQueriesReadIt_data() { addWalkedRows(); }

    // Another layer runs in between, and the step rewrites codes or moves scales many times.
    void aSharedLayerIsReadAsItsOwnQueriesReadIt() {
        QFETCH(QString, format);
        constexpr int length = 100;
        std::vector<LayerDescription> layers(std::from_range, unevenLayers);
        for (const int source : {0, 1, 0}) layers.emplace_back(unevenLayers[source]).kvSource = source;
        const CacheShape shape = shapeCache(formatOf(format), layers, Scalar::F32, 16, length + 12);
        QCOMPARE(pageBytesOf(shape.codeLayouts()),
                 pageBytesOf(shapeOf(format, Scalar::F32, length + 12).codeLayouts()));
        QCOMPARE(shape.from(5).layers.size(), layers.size());

        std::mt19937 random(1);
        CacheRig rig(*m_backend, planCache(shape, {2, length + 12, 40, length}));
        const auto checkStep = [&](const std::vector<Feed>& feeds, int count) {
            Tokens tokens = randomTokens(shape, count, 1, random);
            for (size_t layer = unevenLayers.size(); layer < layers.size(); ++layer)
                tokens[layer].queries = tokens[layers[layer].kvSource].queries;
            const std::vector<Table> outputs = rig.step(feeds, tokens);
            for (size_t layer = unevenLayers.size(); layer < layers.size(); ++layer)
                QVERIFY(identical(outputs[layer], outputs[layers[layer].kvSource]));
        };
        const Sequence first = rig.cache.open();
        checkStep({{first, length, 40, true}}, length);
        const Sequence second = rig.cache.fork(first);
        for (int token = 0; token < 12; ++token) checkStep({{first, 1}, {second, 1}}, 2);
    }

    void aLatentIsHeldOnceAndReadAsBothSides_data() { addWalkedRows(); }

    void aLatentIsHeldOnceAndReadAsBothSides() {
        QFETCH(QString, format);
        constexpr int length = 100;
        auto layers = unevenLayers;
        for (LayerDescription& layer : layers) std::tie(layer.kvHeads, layer.isLatent) = std::tuple(1, true);
        const CacheShape shape = shapeCache(formatOf(format), layers, Scalar::F32, 16, length);
        std::mt19937 random(1);
        Tokens tokens = randomTokens(shape, length, 1, random);
        for (LayerTokens& layer : tokens) layer.sides[Values] = layer.sides[Keys];
        CacheRig rig(*m_backend, planCache(shape, {1, length, 40, length}));
        const Sequence sequence = rig.cache.open();
        const Table found = rig.step(std::array{Feed{sequence, length, 40, true}}, tokens).front();

        // The same format, with both sides stored.
        CacheShape apart = shape;
        for (CacheLayer& layer : apart.layers) {
            const Quantizer& keys = layer.codes.sides[Keys].quantizer;
            layer.codes = makePageLayout(keys, keys, 1, 64, shape.paging.pageTokens, shape.paging.tokenMajor);
            layer.shape.isLatent = false;
        }
        CacheRig both(*m_backend, planCache(apart, {1, length, 40, length}));
        for (GivenScales& given : both.scales) given.sides[Values] = given.sides[Keys];
        both.cache.reset();
        const Table expected = both.step(std::array{Feed{both.cache.open(), length, 40, true}}, tokens).front();
        KV_VERIFY_BELOW(relativeError(found, expected), 1e-6);
        QCOMPARE(2 * rig.cache.use().codeBytes, both.cache.use().codeBytes);
        QCOMPARE(2 * rig.cache.use().residualBytes, both.cache.use().residualBytes);
        for (const Side side : {Keys, Values})
            QVERIFY(identical(rig.contents(0, sequence, side), both.contents(0, sequence, Keys)));
    }

    // The GPU's kernel for latents is this function.
    void storesALatentPlainlyAsTheBackEndDoes() {
        std::mt19937 random(1);
        constexpr int count = 9;
        const TestRows rows(*m_backend, Scalar::F32, awkwardTokens(count, latentHeadDim, Scalar::F32, random)[Keys]);
        const std::vector slots(std::from_range, std::views::iota(0, count));
        for (const TestSide& each : distinctSides()) {
            const TestFormat format{{each, each}};
            if (!format.fits(latentHeadDim)) continue;
            const PageLayout layout = withKeysAsValues(format.layoutFor(1, latentHeadDim, 16));
            const DeviceArray<std::byte> expected(*m_backend, layout.pageBytes());
            const DeviceArray<std::byte> found(*m_backend, layout.pageBytes());
            m_backend->store({expected.data(), layout}, oneSide(Keys, rows.view(), slots.data()));
            withElement(layout.sides[Keys].quantizer.element, [&](auto element) {
                for (const int slot : slots)
                    storeRowPlainly<element.value>(layout.sides[Keys], CacheView{found.data(), layout}.row(slot, 0),
                                                   rows.view(), slot, 1);
            });
            QVERIFY2(found.download(0, layout.pageBytes()) == expected.download(0, layout.pageBytes()),
                     each.name.c_str());
        }
    }

    void statesFollowTheirSequences() {
        std::array<LayerDescription, 2> layers{{{}, {2, 1, 64}}};
        layers[0].delta = {.keyHeads = 1, .valueHeads = 2, .keyDim = 8, .valueDim = 8, .taps = 4};
        const CachePlan plan = planCache(shapeCache(parseFormat("q4_0"), layers, Scalar::F32, 16, 64), {3, 64, 8, 8});
        CacheRig rig(*m_backend, plan);
        KvCache& cache = rig.cache;
        const DeviceRows zeros(*m_backend, Scalar::F32, 8, 64);
        // Adds to the state's last value, and gives the sum.
        const auto add = [&](Sequence sequence, float amount, int tokens = 1) {
            cache.beginStep(std::array{Feed{sequence, tokens}});
            const HeldState state = cache.states(0).front();
            cache.runLayer(1, {{zeros.view(tokens, 64), zeros.view(tokens, 64)}, {}, {}, {}}, rig);
            cache.endStep();
            return state.values[state.floats - 1] += amount;
        };
        const Sequence parent = cache.open();
        QCOMPARE(add(parent, 1, 3), 1.0F);
        const std::vector<Sequence> twins = cache.reorder({&parent, 1}, std::array{0, 0});
        QCOMPARE(cache.use().stateBytes, 4 * (2 * 8 * 8 + 3 * 32));
        QCOMPARE(add(twins[0], 2), 3.0F);
        QCOMPARE(add(twins[1], 4), 5.0F);
        QCOMPARE(cache.use().stateBytes, 2 * 4 * (2 * 8 * 8 + 3 * 32));

        PrefixCache prefixes(cache, plan.bytes());
        prefixes.store(twins[1], std::array{7, 8, 9, 10});
        const Sequence missed = prefixes.fetch(std::array{7, 8, 9, 11, 12});
        const Sequence hit = prefixes.fetch(std::array{7, 8, 9, 10, 12});
        QCOMPARE(cache.length(missed), 0);
        QCOMPARE(add(hit, 8), 13.0F);
        QVERIFY_THROWS_EXCEPTION(CacheFull, add(missed, 1));
        cache.release(twins[0]);
        QCOMPARE(add(missed, 16), 16.0F);
        prefixes.reset();
        QCOMPARE(cache.use().stateBytes, 0);
    }

    void givesTheSameHoweverTokensAreCutIntoSteps_data() {
        QTest::addColumn<QString>("format");
        for (const Preset& preset : presets())
            QTest::newRow(preset.name.c_str()) << QString::fromStdString(preset.name);
    }

    // Long enough for each preset's own start and window.
    void givesTheSameHoweverTokensAreCutIntoSteps() {
        QFETCH(QString, format);
        constexpr int prompt = 261;
        constexpr int length = prompt + 140;
        const CacheShape shape = shapeOf(format, Scalar::F32, length);
        std::mt19937 random(1);
        const Tokens tokens = randomTokens(shape, length, 1, random);
        const auto outputsInStepsOf = [&](int step) {
            CacheRig rig(*m_backend,
                         planCache(shape, {1, length, prompt, std::max(step, leastFirstStep(shape, prompt))}));
            return rig.stepByStep({rig.cache.open(), length, prompt, true}, tokens, [&] { return step; });
        };
        const std::vector<Table> atOnce = outputsInStepsOf(length);
        for (const int step : {1, 50}) {
            const std::vector<Table> cut = outputsInStepsOf(step);
            for (size_t layer = 0; layer < cut.size(); ++layer)
                KV_VERIFY_BELOW(worstRowError(cut[layer], atOnce[layer]), 2e-5);
        }
    }

    void hasRoomForItsDemand_data() { addWalkedRows(); }

    // The sequences move in step, so that all are at their worst place in a page at once.
    void hasRoomForItsDemand() {
        QFETCH(QString, format);
        std::mt19937 random(1);
        for (int trial = 0; trial < 40; ++trial) {
            const auto upTo = [&](int most) { return 1 + static_cast<int>(random() % most); };
            const int sequences = upTo(6);
            const int each = upTo(upTo(24));
            const int prompt = upTo(upTo(70));
            const int length = prompt + 70 + upTo(50);
            const CacheShape shape = shapeOf(format, Scalar::F32, length).only(trial % 3);
            CacheRig rig(*m_backend, planCache(shape, {sequences, length, prompt, sequences * each}));
            std::vector<Feed> feeds(sequences);
            for (Feed& feed : feeds) feed = {rig.cache.open(), 0, prompt, trial % 2 == 0};
            for (int done = 0; done < length; done += feeds.front().tokens) {
                for (Feed& feed : feeds) feed.tokens = std::min(length - done, each);
                try {
                    rig.storeZeros(feeds);
                } catch (const CacheFull& full) {
                    QFAIL(qPrintable(QString("Trial %1: %2").arg(trial).arg(full.what())));
                }
            }
        }
    }

    // The last block is cut short, and the sequences differ in length.
    void letsAQuerySeeTheCacheAndAllOfItsBlock() {
        constexpr int rows = 20;
        constexpr int block = 8;
        for (const char* name : {"fp32", "diffulex:fp8_e4m3", "diffulex:fp8_e5m2-distinct"}) {
            const CacheShape shape = shapeOf(name, Scalar::F32, 70).only(0);
            CacheRig rig(*m_backend, planCache(shape, {2, 70, 70, 103}));
            std::mt19937 random(1);
            const std::array sequences{rig.cache.open(), rig.cache.open()};
            rig.step(std::array{Feed{sequences[0], 70, 70}, Feed{sequences[1], 33, 33}},
                     randomTokens(shape, 103, 1, random));
            const Table given = randomTokens(shape, 2 * rows, 1, random).front().queries;
            const TestRows queries(*m_backend, Scalar::F32, given);
            const TestRows output(*m_backend, Scalar::F32, given.rows, given.columns);
            rig.cache.attend(0, sequences, queries.view(), output.view(), block, rig);
            const auto read = [&](Sequence sequence, Side side) { return rowsOf(rig.contents(0, sequence, side)); };
            Table expected(given.rows, given.columns);
            for (int row = 0; row < given.rows; ++row) {
                const Sequence sequence = sequences[row / rows];
                const int unseen = row % rows < 8 ? 12 : row % rows < 16 ? 4 : 0;
                const int seen = rig.cache.length(sequence) - unseen;
                const Row plain = plainAttention(rowOf(given, row), read(sequence, Keys), read(sequence, Values),
                                                 {0, seen}, shape.layers[0].shape);
                std::ranges::copy(plain, &expected.at(row, 0));
            }
            KV_VERIFY_BELOW(worstRowError(output.download(), expected), 2e-5);
        }
    }

    // Prompts of two letters share starts of every length, and both the budget and the pool run out.
    void leaksNoPageThroughAPrefixCache() {
        for (const char* name : {"q4_0", "kivi:2bit", "vllm-mlx:4bit+start=25+min_prefix=4"}) {
            CacheRig rig(*m_backend, planCache(shapeOf(name, Scalar::F32, 64), {3, 64, 64, 64}));
            const size_t budget = rig.cache.plan().bytes() * 2 / 3;
            PrefixCache prefixes(rig.cache, budget);
            std::mt19937 random(1);
            for (int request = 0; request < 200; ++request) {
                std::vector<int32_t> prompt(1 + random() % 64);
                for (int32_t& token : prompt) token = random() % 12 == 0 ? 1 : 0;
                const auto length = static_cast<int>(prompt.size());
                const Sequence sequence = prefixes.fetch(prompt);
                const std::array feeds{Feed{sequence, length - rig.cache.length(sequence), length}};
                prefixes.makingRoom([&] { rig.storeZeros(feeds); });
                prefixes.store(sequence, prompt);
                rig.cache.release(sequence);
                QCOMPARE(rig.cache.plan().bytes() - rig.cache.use().freeBytes, prefixes.counts().bytes);
                QVERIFY(prefixes.counts().bytes <= budget);
            }
            QVERIFY(prefixes.counts().hits > 0 && prefixes.counts().evictions > 0);
        }
    }

    void dequantizesAPrefixThatItFetches() {
        CacheRig rig(*m_backend,
                     planCache(shapeOf("vllm-mlx:4bit+start=25+min_prefix=4", Scalar::Bf16, 64), {3, 64, 64, 64}));
        PrefixCache prefixes(rig.cache, rig.cache.plan().bytes());
        const std::vector<int32_t> prompt(49);
        const Sequence first = rig.cache.open();
        rig.storeZeros(std::array{Feed{first, 49, 49}});
        prefixes.store(first, prompt);
        const std::array fetched{prefixes.fetch(prompt)};
        QCOMPARE(prefixes.counts().bytes, 4 * pageBytesOf(rig.shape().codeLayouts()));
        QCOMPARE(rig.cache.bytesHeldBy(fetched), 3 * pageBytesOf(rig.shape().rawLayouts()));
        QCOMPARE(rig.cache.quantizedTokens(fetched[0]), 48);
    }

    void sharesPagesOnAForkUnlessItIsUnpaged() {
        for (const auto& [name, copies] : {std::pair("q4_0", 1), {"q4_0+unpaged", 2}}) {
            CacheRig rig(*m_backend, planCache(shapeOf(name, Scalar::F32, 40), {2, 40, 40, 40}));
            const std::array parent{rig.cache.open()};
            rig.storeZeros(std::array{Feed{parent[0], 40, 40}});
            const std::array both{parent[0], rig.cache.fork(parent[0])};
            QCOMPARE(rig.cache.bytesHeldBy(both), copies * rig.cache.bytesHeldBy(parent));
        }
    }

    void forgetsScalesOnAReset() {
        for (const char* name : {"transformers:fp8", "diffulex:fp8_e4m3", "q4_0+centre"}) {
            const CachePlan plan = planCache(shapeOf(name, Scalar::F32, 20), {2, 20, 20, 20});
            std::mt19937 random(1);
            const Tokens loud = randomTokens(plan.shape, 20, 1000, random);
            const Tokens quiet = randomTokens(plan.shape, 20, 1, random);
            const auto readOf = [](CacheRig& rig, const Tokens& tokens) {
                const Sequence sequence = rig.cache.open();
                rig.step(std::array{Feed{sequence, 20, 20}}, tokens);
                return rig.contents(0, sequence, Keys).values;
            };
            CacheRig fresh(*m_backend, plan);
            CacheRig used(*m_backend, plan);
            const std::vector<double> expected = readOf(fresh, quiet);
            readOf(used, loud);
            QVERIFY(readOf(used, quiet) != expected);
            used.cache.reset();
            QVERIFY(readOf(used, quiet) == expected);
        }
    }
};

QTEST_APPLESS_MAIN(KvCacheTest)
#include "kv_cache_test.moc"
