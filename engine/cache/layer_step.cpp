#include "engine/cache/layer_step.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <ranges>

#include "engine/cache/layer_attention.h"

namespace kvscope {
namespace {

// The queries of one feed that want an output.
struct Asked {
    std::vector<int32_t> positions;
    int firstRow = 0;  // of the step's output
};

// Some of a back end's memory as it was.
struct SavedBytes {
    SavedBytes(Backend& backend, std::span<std::byte> original) : place(original), copy(backend, original.size()) {
        backend.copy(copy.data(), place.data(), place.size());
    }

    std::span<std::byte> place;
    DeviceArray<std::byte> copy;
};

class StepRun {
public:
    StepRun(LayerStore& store, std::vector<Fed> feeds, const LayerStep& step, const DraftRows& drafts,
            CacheObserver& observer)
        : m_store(store),
          m_format(store.layer().format),
          m_feeds(std::move(feeds)),
          m_step(step),
          m_drafts(drafts),
          m_observer(&observer) {
        int row = 0;
        for (const Fed& fed : m_feeds) {
            m_firstRows.push_back(row);
            m_claims.push_back({fed.held.sequence, fed.tokens});
            row += fed.tokens.size();
        }
    }

    void run() {
        turnTokens();
        const bool keepsRaw = m_store.layer().rawIndex >= 0;
        if (keepsRaw) m_store.storeAll(true, m_rows, m_claims, *m_observer);
        const ScaleWatch watch = watchScales();
        for (const Fed& fed : m_feeds)
            m_schedules.push_back(
                scheduleLayer(m_format, fed.pieces, *fed.held.coded, watch, !m_drafts.drafts.empty()));
        if (!keepsRaw && !watch) storeAllAsCodes();
        const auto changesMidway = [](const Schedule& schedule) { return schedule.epochs.size() > 1; };
        if (m_store.layer().isShared && std::ranges::any_of(m_schedules, changesMidway)) saveStart();
        runEpochs();
    }

    // Where the step has rewritten codes or moved a scale, it is played again from its start.
    void runFor(const LayerStore& reader, const LayerStep& step, CacheObserver& observer) {
        if (step.output.count == 0) return;
        m_reader = &reader;
        m_step = step;
        m_observer = &observer;
        for (const SavedBytes& saved : m_saved)
            m_store.backend().copy(saved.place.data(), saved.copy.data(), saved.place.size());
        for (const auto& [fed, coded] : std::views::zip(m_feeds, m_savedCoded)) *fed.held.coded = coded;
        runEpochs();
    }

private:
    void saveStart() {
        Backend& backend = m_store.backend();
        for (const std::span<std::byte> part : m_store.memory()) m_saved.emplace_back(backend, part);
        for (const Fed& fed : m_feeds) m_savedCoded.push_back(*fed.held.coded);
        for (Rows& rows : m_rows.sides) {
            const Rows own =
                m_savedRows.emplace_back(backend, rows.type, rows.count, rows.width).view(rows.count, rows.width);
            // Without a rotation, turning only copies.
            backend.turn({.in = rows, .out = own, .headDim = m_store.layer().shape.headDim, .rotation = {}});
            rows = own;
        }
    }

    void runEpochs() {
        const auto isOneDecodingEpoch = [&](size_t feed) {
            const Range tokens = m_feeds[feed].tokens;
            return tokens.size() == m_feeds.front().tokens.size() && !m_feeds[feed].pieces.front().isPrompt &&
                   m_schedules[feed].epochs.front().queries == tokens;
        };
        bool together = m_feeds.size() > 1 && m_step.output.count == m_rows.count();
        for (size_t feed = 0; feed < m_feeds.size(); ++feed) together = together && isOneDecodingEpoch(feed);
        if (together) return runTogether();
        for (size_t feed = 0; feed < m_feeds.size(); ++feed) runAlone(feed);
    }

    void turnTokens() {
        const int firstCallRows = m_feeds.front().pieces.front().tokens.size();
        m_store.scales().centreOn(m_step.sides[Keys].slice(0, firstCallRows));
        if (m_step.positions.empty()) {
            m_store.scales().fitQueries(m_step.queries.slice(0, std::min(firstCallRows, m_step.queries.count)));
        } else {
            m_store.scales().freezeQueries(m_step.queryScales);
        }
        for (const Side side : {Keys, Values}) {
            if (side == Values && m_store.layer().shape.isLatent) {
                m_rows.sides[Values] = m_rows.sides[Keys];
                continue;
            }
            const Rows& given = m_rows.sides[side] = m_step.sides[side];
            if (!m_store.turns(side)) continue;
            const bool fitsBf16 = m_format.sides[side].hadamard.roundsToModel && m_store.modelType() == Scalar::Bf16;
            const Scalar type = fitsBf16 ? given.type : Scalar::F32;
            const Rows turned =
                m_store.workspace().rows(side == Keys ? Workspace::Use::TurnedKeys : Workspace::Use::TurnedValues, type,
                                         given.count, given.width);
            m_observer->begin(Phase::Store);
            m_store.turn(side, LayerStore::Turn::In, given, turned);
            m_observer->end(Phase::Store, {});
            m_rows.sides[side] = turned;
        }
    }

    // Sinks are never read from their codes, so they set no scale.
    ScaleWatch watchScales() {
        SharedScales& scales = m_store.scales();
        if (!scales.follow()) return {};
        m_peaks = scales.peaksOf(m_rows);
        const auto rowsOf = [this](size_t feed, Range tokens) {
            const int shift = m_firstRows[feed] - m_feeds[feed].tokens.begin;
            return Range{std::max(tokens.begin, m_format.sinks) + shift, tokens.end + shift};
        };
        if (m_feeds.size() == 1) {
            return [this, &scales, rowsOf](const Piece& piece) {
                return scales.see(m_peaks, rowsOf(0, piece.tokens), piece.endsCall);
            };
        }
        // To an engine, a batch is one call.
        const bool endsCall = std::ranges::any_of(m_feeds, [](const Fed& fed) { return fed.pieces.front().endsCall; });
        for (size_t feed = 0; feed < m_feeds.size(); ++feed) {
            scales.set(scales.see(m_peaks, rowsOf(feed, m_feeds[feed].tokens), endsCall && feed + 1 == m_feeds.size()));
        }
        return {};
    }

    // One launch for the whole batch.
    void storeAllAsCodes() {
        m_store.storeAll(false, m_rows, m_claims, *m_observer);
        for (size_t feed = 0; feed < m_feeds.size(); ++feed) {
            m_feeds[feed].held.coded->fill({m_feeds[feed].tokens.end, m_feeds[feed].tokens.end});
            m_schedules[feed].epochs.front().writes = {};
        }
    }

    void write(size_t feed, const Epoch& epoch) {
        if (m_reader != nullptr && m_saved.empty()) return;
        CacheObserver unobserved;
        const Fed& fed = m_feeds[feed];
        const auto own = [&](Side side) { return m_rows.sides[side].slice(m_firstRows[feed], fed.tokens.size()); };
        m_store.scales().set(epoch.headScales);
        m_store.apply(epoch.writes, fed.held, {{{own(Keys), own(Values)}}, fed.tokens},
                      m_reader == nullptr ? *m_observer : unobserved);
    }

    Sight sightOf(size_t feed, int position) const {
        const Fed& fed = m_feeds[feed];
        return {position, std::min(roundUp(position + 1, fed.block), fed.tokens.end) - 1,
                m_schedules[feed].firstRaw[position - fed.tokens.begin]};
    }

    Asked askedOf(size_t feed) const {
        if (!m_step.positions.empty()) return {{m_step.positions.begin(), m_step.positions.end()}, 0};
        const Range tokens = m_feeds[feed].tokens;
        const int firstRow = m_firstRows[feed] - (m_rows.count() - m_step.output.count);
        const int skipped = std::clamp(-firstRow, 0, tokens.size());
        Asked asked{std::vector<int32_t>(tokens.size() - skipped), firstRow + skipped};
        std::iota(asked.positions.begin(), asked.positions.end(), tokens.begin + skipped);
        return asked;
    }

    void runAlone(size_t feed) {
        const Fed& fed = m_feeds[feed];
        int promptEnd = 0;
        for (const Piece& piece : fed.pieces) promptEnd = piece.isPrompt ? piece.tokens.end : promptEnd;
        const Asked asked = askedOf(feed);
        size_t next = 0;
        for (const auto& [index, epoch] : std::views::enumerate(m_schedules[feed].epochs)) {
            write(feed, epoch);
            runDraftsOf(index);
            const int row = asked.firstRow + static_cast<int>(next);
            std::vector<Sight> sights;
            int promptRows = 0;
            for (; next < asked.positions.size() && asked.positions[next] < epoch.queries.end; ++next) {
                sights.push_back(sightOf(feed, asked.positions[next]));
                promptRows += asked.positions[next] < promptEnd ? 1 : 0;
            }
            if (sights.empty()) continue;
            const auto rows = static_cast<int>(sights.size());
            const Rows queries = m_step.queries.slice(m_step.queries.count - m_step.output.count + row, rows);
            attendLayer(m_store,
                        {{&fed.held, 1}, sights, queries, m_step.output.slice(row, rows), promptRows, m_reader},
                        *m_observer);
        }
    }

    void runDraftsOf(size_t epoch) {
        const std::vector<CallStart>& starts = m_schedules.front().starts;
        std::vector<std::array<int, sideCount>> firstRaw;
        for (const Draft& draft : m_drafts.drafts.subspan(m_draftsDone)) {
            const CallStart& start = *std::ranges::lower_bound(starts, draft.position, {}, &CallStart::position);
            if (start.epoch != epoch) break;
            firstRaw.push_back(start.firstRaw);
        }
        if (firstRaw.empty()) return;
        const auto count = static_cast<int>(firstRaw.size());
        attendForDrafts(m_store, {&m_feeds.front().held, 1}, m_drafts.slice(m_draftsDone, count), firstRaw,
                        *m_observer);
        m_draftsDone += count;
    }

    void runTogether() {
        std::vector<Held> sequences;
        std::vector<Sight> sights;
        for (size_t feed = 0; feed < m_feeds.size(); ++feed) {
            write(feed, m_schedules[feed].epochs.front());
            sequences.push_back(m_feeds[feed].held);
            const Range tokens = m_feeds[feed].tokens;
            for (int position = tokens.begin; position < tokens.end; ++position)
                sights.push_back(sightOf(feed, position));
        }
        attendLayer(m_store, {sequences, sights, m_step.queries, m_step.output, 0, m_reader}, *m_observer);
        for (size_t feed = 0; feed < m_feeds.size(); ++feed) {
            for (const Epoch& epoch : std::span(m_schedules[feed].epochs).subspan(1)) write(feed, epoch);
        }
    }

    LayerStore& m_store;
    const LayerFormat& m_format;
    std::vector<Fed> m_feeds;
    LayerStep m_step;
    DraftRows m_drafts;
    int m_draftsDone = 0;
    CacheObserver* m_observer;
    const LayerStore* m_reader = nullptr;
    TokenRows m_rows;  // turned
    std::vector<int> m_firstRows;
    std::vector<PagedCache::Claim> m_claims;
    std::vector<Schedule> m_schedules;
    std::array<std::vector<float>, sideCount> m_peaks;
    std::vector<SavedBytes> m_saved;
    std::vector<CodedSides> m_savedCoded;  // by feed
    std::vector<DeviceRows> m_savedRows;
};

}  // namespace

void attendForDrafts(const LayerStore& store, std::span<const Held> sequences, const DraftRows& drafts,
                     std::span<const std::array<int, sideCount>> firstRaw, CacheObserver& observer) {
    std::vector<Sight> sights;
    for (const auto& [draft, raw] : std::views::zip(drafts.drafts, firstRaw)) {
        for (int row = 0; row < drafts.block(); ++row)
            sights.push_back({draft.position + row, draft.position - 1, raw});
    }
    const LayerStep& rows = drafts.rows;
    attendLayer(store,
                {.sequences = sequences,
                 .sights = sights,
                 .queries = rows.queries,
                 .output = rows.output,
                 .drafted = {{rows.sides[Keys], rows.sides[Values]}},
                 .block = drafts.block()},
                observer);
}

Rereading runLayerStep(LayerStore& store, std::vector<Fed> feeds, const LayerStep& step, const DraftRows& drafts,
                       CacheObserver& observer) {
    const auto run = std::make_shared<StepRun>(store, std::move(feeds), step, drafts, observer);
    run->run();
    return store.layer().isShared ? std::bind_front(&StepRun::runFor, run) : Rereading();
}

}  // namespace kvscope
