#pragma once

#include <set>

#include "tests/unit/cache/dense_cache.h"

namespace kvscope::testing {

// Does the same random operations to a cache and to dense layers, and fails the test where the two differ.
class CacheWalk {
public:
    static constexpr int longest = 112;
    static constexpr int mostSequences = 5;

    CacheWalk(Backend& backend, const CachePlan& plan, uint32_t seed) : m_rig(backend, plan), m_random(seed) {
        m_cache.shuffleFreePages(seed);
        reset();
    }

    int refusals = 0;

    void doSomething() {
        if (m_open.empty()) open();
        const Sequence sequence = someSequences(1).front();
        const bool hasPlace = std::ssize(m_open) < mostSequences;
        const int action = below(100);
        try {
            if (action < 35) {
                append(sequence);
            } else if (action < 57) {
                appendBatch();
            } else if (action < 65) {
                if (hasPlace) copy(sequence, m_cache.fork(sequence));
            } else if (action < 70) {
                if (hasPlace) open();
            } else if (action < 76) {
                reorder();
            } else if (action < 85) {
                const int length = below(m_cache.length(sequence) + 1);
                m_cache.trim(sequence, length);
                for (DenseLayer& layer : m_dense) layer.trim(sequence, length);
            } else if (action < 89) {
                evict(sequence);
            } else if (action < 92) {
                m_cache.storeAsPrefix(sequence, m_rig);
                for (DenseLayer& layer : m_dense) layer.storeAsPrefix(sequence);
            } else if (action < 94) {
                m_cache.fetchAsPrefix(sequence, m_rig);
                for (DenseLayer& layer : m_dense) layer.fetchAsPrefix(sequence);
            } else if (action < 98) {
                attendInBlocks();
            } else {
                reset();
            }
        } catch (const CacheFull&) {
            ++refusals;
        }
        if (!QTest::currentTestFailed()) compareContents();
        if (QTest::currentTestFailed()) qInfo("after action %d", action);
    }

    void evictAll() {
        while (!m_open.empty()) evict(*m_open.begin());
        compareContents();
    }

private:
    int below(ptrdiff_t count) { return static_cast<int>(m_random() % count); }

    std::vector<Sequence> someSequences(int most) {
        std::vector<Sequence> all(m_open.begin(), m_open.end());
        std::ranges::shuffle(all, m_random);
        all.resize(std::min<size_t>(all.size(), most));
        return all;
    }

    // Now and then they are larger, so that a running scale keeps moving.
    Tokens draw(int count) {
        return randomTokens(m_rig.shape(), count, below(6) == 0 ? 1 + below(100) / 50.0 : 1, m_random);
    }

    void reset() {
        m_cache.reset();
        m_open.clear();
        m_dense.clear();
        for (const GivenScales& scales : m_rig.scales)
            m_dense.emplace_back(m_rig.backend, m_rig.shape(), static_cast<int>(m_dense.size()), scales);
    }

    void open() {
        const Sequence sequence = *m_open.insert(m_cache.open()).first;
        for (DenseLayer& layer : m_dense) layer.sequences[sequence] = {};
    }

    void copy(Sequence parent, Sequence child) {
        m_open.insert(child);
        for (DenseLayer& layer : m_dense) layer.sequences[child] = layer.sequences.at(parent);
    }

    void evict(Sequence sequence) {
        m_cache.release(sequence);
        m_open.erase(sequence);
    }

    void reorder() {
        const std::vector<Sequence> before = someSequences(1 + below(mostSequences));
        std::vector<int> parents(1 + below(std::ssize(before) + mostSequences - std::ssize(m_open)));
        for (int& parent : parents) parent = below(std::ssize(before));
        const std::vector<Sequence> after = m_cache.reorder(before, parents);
        QCOMPARE(std::set(after.begin(), after.end()).size(), parents.size());
        for (const Sequence sequence : before) m_open.erase(sequence);
        for (size_t index = 0; index < after.size(); ++index) copy(before[parents[index]], after[index]);
    }

    // Runs the dense layers on a batch of calls, and adds to each layer's outputs.
    void expectCalls(std::span<const Call> calls, std::vector<Table>& outputs) {
        for (size_t layer = 0; layer < m_dense.size(); ++layer) {
            for (const Table& output : m_dense[layer].run(calls)) appendRows(outputs[layer], output);
        }
    }

    void expectFeed(const Feed& feed, int length, const Tokens& tokens, std::vector<Table>& outputs) {
        const int prompt = std::max(0, feed.promptEnd - length);
        const int chunk = m_rig.shape().paging.promptChunk;
        for (int done = 0; done < feed.tokens;) {
            const int count = done < prompt ? std::min(prompt - done, chunk > 0 ? chunk : prompt) : 1;
            expectCalls(std::array{Call{feed.sequence, sliceOf(tokens, done, count), done < prompt}}, outputs);
            done += count;
            for (DenseLayer& layer : m_dense) {
                if (!feed.reusesPrompt || done != prompt) continue;
                layer.storeAsPrefix(feed.sequence);
                layer.fetchAsPrefix(feed.sequence);
            }
        }
    }

    // A prompt, decoded tokens or both, cut into steps anywhere.
    void append(Sequence sequence) {
        const int length = m_cache.length(sequence);
        const int prompt = below(3) == 0 ? 0 : 1 + below(45);
        const Feed feed{sequence, prompt + below(2) * below(14) + (prompt == 0 ? 1 : 0), length + prompt,
                        prompt > 0 && below(2) == 0};
        if (length + feed.tokens > longest) return;
        m_cache.requireRoomFor({&feed, 1});
        const Tokens tokens = draw(feed.tokens);
        const int most = 1 + below(3) * 20;
        std::vector<Table> actual;
        try {
            actual = m_rig.stepByStep(feed, tokens, [&] { return 1 + below(most); });
        } catch (const CacheFull&) {
            QFAIL("There was room for the tokens at once, but not in steps.");
        }
        std::vector expected(m_dense.size(), Table(0, 0));
        expectFeed(feed, length, tokens, expected);
        compareOutputs(actual, expected);
    }

    void appendBatch() {
        const auto follows = [](const CacheLayer& layer) {
            return layer.format.sides[Keys].headScale.followsData() ||
                   layer.format.sides[Values].headScale.followsData();
        };
        // Scales that follow the data see a batch as one call, so each of its feeds must be one.
        const bool isOneCall = std::ranges::any_of(m_rig.shape().layers, follows);
        const int chunk = m_rig.shape().paging.promptChunk;
        const bool mixesPrompts = below(3) == 0;
        const int decoded = isOneCall ? 1 : 1 + below(2) * below(5);
        std::vector<Feed> feeds;
        std::vector<int> lengths;
        int total = 0;
        for (const Sequence sequence : someSequences(mostSequences)) {
            const int length = m_cache.length(sequence);
            const int prompt = mixesPrompts ? below(2) * below(isOneCall && chunk > 0 ? chunk + 1 : 20) : 0;
            const int count = prompt > 0 ? prompt : decoded;
            if (length + count > longest) continue;
            feeds.push_back({sequence, count, length + prompt});
            lengths.push_back(length);
            total += count;
        }
        if (feeds.empty()) return;
        const Tokens tokens = draw(total);
        const std::vector<Table> actual = m_rig.step(feeds, tokens);
        std::vector expected(m_dense.size(), Table(0, 0));
        std::vector<Call> calls;
        int first = 0;
        for (size_t index = 0; index < feeds.size(); first += feeds[index++].tokens) {
            const Feed& feed = feeds[index];
            calls.push_back({feed.sequence, sliceOf(tokens, first, feed.tokens), feed.promptEnd > lengths[index]});
            if (!isOneCall) expectFeed(feed, lengths[index], calls.back().tokens, expected);
        }
        if (isOneCall) expectCalls(calls, expected);
        compareOutputs(actual, expected);
    }

    void attendInBlocks() {
        const int rows = 1 + below(12);
        const int block = 1 + below(rows);
        std::vector<Sequence> sequences = someSequences(mostSequences);
        std::erase_if(sequences, [&](Sequence sequence) { return m_cache.length(sequence) < rows; });
        if (sequences.empty()) return;
        const Tokens tokens = draw(rows * static_cast<int>(sequences.size()));
        std::vector<Table> actual;
        std::vector expected(m_dense.size(), Table(0, 0));
        for (int layer = 0; layer < std::ssize(m_dense); ++layer) {
            const Table& given = tokens[layer].queries;
            const TestRows queries(m_rig.backend, m_rig.shape().modelType, given);
            const TestRows output(m_rig.backend, m_rig.shape().modelType, given.rows, given.columns);
            m_cache.attend(layer, sequences, queries.view(), output.view(), block, m_rig);
            actual.push_back(output.download());
            for (int index = 0; index < std::ssize(sequences); ++index) {
                appendRows(expected[layer],
                           m_dense[layer].attend(sequences[index], given.slice(index * rows, rows), block, rows > 1));
            }
        }
        compareOutputs(actual, expected);
    }

    // In bf16, Q, the scaled K and V, the weights and the output are each rounded.
    void compareOutputs(const std::vector<Table>& actual, const std::vector<Table>& expected) {
        const double limit = m_rig.shape().modelType == Scalar::F32 ? 2e-5 : 3e-2;
        for (size_t layer = 0; layer < actual.size(); ++layer)
            KV_VERIFY_BELOW(worstRowError(actual[layer], expected[layer]), limit);
    }

    // One wrong code of an 8-bit format is an error of 1e-3.
    void compareContents() {
        for (const Sequence sequence : m_open) {
            for (int layer = 0; layer < std::ssize(m_dense); ++layer) {
                for (const Side side : {Keys, Values}) {
                    const Table expected = m_dense[layer].contents(sequence, side);
                    QCOMPARE(m_cache.length(sequence), expected.rows);
                    if (expected.rows > 0)
                        KV_VERIFY_BELOW(worstRowError(m_rig.contents(layer, sequence, side), expected), 2e-6);
                }
            }
        }
        const PoolUse use = m_cache.use();
        const auto pool = static_cast<int64_t>(m_cache.plan().bytes() - m_rig.shape().sharedScaleBytes());
        const auto held = static_cast<int64_t>(m_cache.bytesHeldBy(std::vector(m_open.begin(), m_open.end())));
        QCOMPARE(pool - use.freeBytes, held);
    }

    CacheRig m_rig;
    KvCache& m_cache = m_rig.cache;
    std::mt19937 m_random;
    std::vector<DenseLayer> m_dense;
    std::set<Sequence> m_open;
};

}  // namespace kvscope::testing
