#include "engine/cache/paged_cache.h"

#include <QTest>
#include <random>

#include "engine/cache/cache_plan.h"
#include "kernels/cpu/cpu_backend.h"

using namespace kvscope;

namespace {

constexpr int headDim = 8;
constexpr int layers = 2;

// A pool in which each token holds one number, beside plain lists of the same numbers.
class MirroredPool {
public:
    MirroredPool(int pageTokens, int pages)
        : cache(*m_backend, std::vector(layers, layoutOf(pageTokens)), pageTokens, pages) {}

    void append(PagedCache::Sequence sequence, int tokens) {
        const Range added{cache.length(sequence), cache.length(sequence) + tokens};
        cache.claim(std::array{PagedCache::Claim{sequence, added}});
        std::vector<int32_t> slots;
        cache.appendSlots(sequence, added, slots);
        std::vector<float> rows;
        for (int token = 0; token < tokens; ++token) {
            rows.insert(rows.end(), headDim, dense[sequence].emplace_back(m_next++));
        }
        const Rows view = rowsOf(rows);
        for (int layer = 0; layer < layers; ++layer) m_backend->store(cache.layer(layer), {{view, view}, slots.data()});
    }

    std::vector<float> contents(PagedCache::Sequence sequence) {
        std::vector<int32_t> slots(cache.length(sequence));
        for (int position = 0; position < std::ssize(slots); ++position) {
            slots[position] = slotOf(cache.blockTable(sequence).data(), position, cache.pageTokens());
        }
        std::vector<float> rows(slots.size() * headDim);
        m_backend->gather(cache.layer(layers - 1), {{rowsOf(rows), rowsOf(rows)}, slots.data()});
        std::vector<float> numbers;
        for (size_t at = 0; at < rows.size(); at += headDim) numbers.push_back(rows[at]);
        return numbers;
    }

private:
    static PageLayout layoutOf(int pageTokens) {
        const Quantizer floats = parseFormat("fp32").usual.sides[Keys].quantizer;
        return makePageLayout(floats, floats, 1, headDim, pageTokens);
    }

    static Rows rowsOf(std::vector<float>& values) {
        return {reinterpret_cast<std::byte*>(values.data()), Scalar::F32, static_cast<int>(values.size() / headDim),
                headDim, headDim};
    }

    std::unique_ptr<Backend> m_backend = openCpuBackend(1);
    float m_next = 1;

public:
    PagedCache cache;
    std::map<PagedCache::Sequence, std::vector<float>> dense;
};

}  // namespace

class PagedCacheTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void holdsWhatADenseModelHolds() {
        constexpr int pages = 24;
        for (const int pageTokens : {1, 5, 16}) {
            std::mt19937 random(pageTokens);
            MirroredPool pool(pageTokens, pages);
            int refusals = 0;
            for (int step = 0; step < 1500; ++step) {
                if (pool.dense.empty()) pool.dense[pool.cache.open()];
                const auto sequence =
                    std::next(pool.dense.begin(), static_cast<int>(random() % pool.dense.size()))->first;
                const auto action = random() % 8;
                if (action == 0 && pool.dense.size() < 6) {
                    pool.dense[pool.cache.fork(sequence)] = pool.dense.at(sequence);
                } else if (action == 3) {
                    std::vector<float>& numbers = pool.dense.at(sequence);
                    numbers.resize(random() % (numbers.size() + 1));
                    pool.cache.trim(sequence, static_cast<int>(numbers.size()));
                } else if (action <= 2) {
                    pool.cache.release(sequence);
                    pool.dense.erase(sequence);
                } else {
                    try {
                        pool.append(sequence, static_cast<int>(1 + random() % (size_t{5} * pageTokens)));
                    } catch (const CacheFull&) {
                        ++refusals;
                    }
                }
                for (const auto& [each, numbers] : pool.dense) QCOMPARE(pool.contents(each), numbers);
            }
            QVERIFY(refusals > 0);
            for (const auto& [each, numbers] : pool.dense) pool.cache.release(each);
            QCOMPARE(pool.cache.use().freeBytes, static_cast<int64_t>(pages * pool.cache.pageBytes()));
        }
    }

    void sharesPagesUntilOneIsWritten() {
        MirroredPool pool(16, 4);
        const auto parent = pool.cache.open();
        pool.append(parent, 20);
        const auto child = pool.cache.fork(parent);
        QCOMPARE(pool.cache.use().tokens, 20);
        pool.append(child, 1);
        QCOMPARE(pool.cache.blockTable(child)[0], pool.cache.blockTable(parent)[0]);
        QVERIFY(pool.cache.blockTable(child)[1] != pool.cache.blockTable(parent)[1]);
        QCOMPARE(pool.cache.use().tokens, 16 + 4 + 5);
    }

    void sparesTheLastHolderOfAPageItsCopy() {
        MirroredPool pool(16, 2);
        const auto parent = pool.cache.open();
        pool.append(parent, 4);
        std::vector<PagedCache::Claim> claims{{parent, {4, 5}}, {pool.cache.fork(parent), {4, 5}}};
        const auto third = pool.cache.fork(parent);
        QVERIFY_THROWS_EXCEPTION(CacheFull, pool.cache.claim(claims));
        QCOMPARE(pool.cache.length(parent), 4);
        pool.cache.release(third);
        pool.cache.claim(claims);
        QCOMPARE(pool.cache.use().tokens, 5 + 5);
    }

    void dropsOnlyWholePages() {
        MirroredPool pool(16, 4);
        const auto sequence = pool.cache.open();
        pool.append(sequence, 60);
        pool.cache.drop(sequence, {3, 47});
        QVERIFY(std::ranges::equal(pool.cache.blockTable(sequence), std::array{0, PagedCache::noPage, 2, 3}));
        QCOMPARE(pool.cache.use().freeBytes, static_cast<int64_t>(pool.cache.pageBytes()));
    }
};

QTEST_APPLESS_MAIN(PagedCacheTest)
#include "paged_cache_test.moc"
