#include "engine/records/record_stream.h"

#include <rapidcheck.h>
#include <zstd.h>

#include <unistd.h>

#include <QTemporaryDir>
#include <QTest>
#include <format>
#include <fstream>

#include "engine/records/record_codec.h"
#include "engine/records/run_file.h"
#include "engine/records/summary.h"
#include "engine/support/files.h"
#include "tests/unit/records/sample_run.h"
#include "tests/unit/refusal.h"

using namespace kvscope;
using namespace std::string_literals;

namespace {

std::string streamOf(const std::vector<Record>& records) {
    std::string bytes = streamHeader();
    for (const Record& record : records) bytes += encodeFrame(record);
    return bytes;
}

std::vector<Record> recordsIn(std::string_view bytes, size_t pieceBytes = 1 << 20) {
    RecordDecoder decoder;
    std::vector<Record> records;
    for (size_t at = 0; at < bytes.size(); at += pieceBytes) {
        decoder.feed(bytes.substr(at, pieceBytes));
        while (std::optional<Record> record = decoder.next()) records.push_back(*record);
    }
    return records;
}

// These three build a stream from docs/run-files.md alone.
template <typename T>
std::string number(T value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string item(const std::string& bytes) {
    return number<uint32_t>(bytes.size()) + bytes;
}

std::string frame(const std::string& record) {
    std::string packed(ZSTD_compressBound(record.size()), 0);
    packed.resize(ZSTD_compress(packed.data(), packed.size(), record.data(), record.size(), 1));
    return number<uint32_t>(packed.size()) + number<uint32_t>(~packed.size()) + packed;
}

}  // namespace

class RecordStreamTest : public QObject {
    Q_OBJECT

    QTemporaryDir m_folder;
    const std::filesystem::path m_path = m_folder.filePath("my rün.kvs").toStdString();
    const std::string m_stream = streamOf(sample::records());

    static std::string bytesOf(const std::filesystem::path& path) {
        const MappedFile file(path);
        return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
    }

    std::string fileBytes() const { return bytesOf(m_path); }

    RunResults open(const std::string& bytes) const {
        std::ofstream(m_path, std::ios::binary) << bytes;
        return openRun(m_path);
    }

private Q_SLOTS:
    void decodesPiecesOfAnySize() {
        for (const size_t pieceBytes : {1, 2, 7, 100, 100000}) {
            QCOMPARE(streamOf(recordsIn(m_stream, pieceBytes)), m_stream);
        }
    }

    void readsAStoredRunOfVersion1() {
        const std::string stored = bytesOf(QT_TESTCASE_SOURCEDIR "/records/version1.kvs");
        QCOMPARE(streamOf(recordsIn(stored)), m_stream);
    }

    void passesOverLaterFieldsAndKindsAndDefaultsMissingFields() {
        const std::vector<Record> records =
            recordsIn("\x89KVS\r\n\x1a\n"s + number(1) + frame("\x63" + item("a later kind")) +
                      frame("\x08" + item(number(0.5)) + item(number(127)) + item("a later field")) +
                      frame("\x01" + item("Loading")));
        QCOMPARE(records.size(), 2U);
        QCOMPARE(std::get<NoiseFloor>(records[0]).kl, 0.5);
        QCOMPARE(std::get<NoiseFloor>(records[0]).positions, 127);
        QCOMPARE(std::get<Progress>(records[1]).activity, "Loading");
        QCOMPARE(std::get<Progress>(records[1]).secondsLeft, -1.0);
    }

    void tellsForeignNewerAndDamagedApart() {
        QVERIFY(refusalOf([] { recordsIn("W"); }).contains("not a KVScope run"));
        QVERIFY(refusalOf([] { recordsIn("\x89KVS\r\n\x1a\n"s + number(2)); }).contains("newer"));
        QVERIFY(refusalOf([&] { recordsIn(m_stream + "Connection closed"); }).contains("damaged"));
    }

    void refusesWhatWouldTakeTooMuchMemory() {
        const std::string manyHeads = frame("\x03" + item(number(0)) + item(number(0)) + item(std::string(1 << 22, 0)));
        const std::string hugeLength = number(1U << 30) + number(~(1U << 30));
        for (const std::string& bytes : {manyHeads, hugeLength, frame("\x63" + std::string(128 << 20, 0))}) {
            QVERIFY(refusalOf([&] { recordsIn(streamHeader() + bytes); }).contains("damaged"));
        }
    }

    void noFlippedBitChangesARecord() {
        const std::string whole = streamOf({sample::layerStats()});
        for (size_t bit = 8 * streamHeader().size(); bit < 8 * whole.size(); ++bit) {
            std::string bytes = whole;
            bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ (1 << bit % 8));
            std::vector<Record> records;
            if (refusalOf([&] { records = recordsIn(bytes); }).isEmpty()) QCOMPARE(streamOf(records), whole);
        }
    }

    void alteredRecordsAreRefusedOrKeepTheRunsShape() {
        QVERIFY(rc::check([] {
            std::vector<Record> records = sample::records();
            Record& chosen = records[*rc::gen::resize(100, rc::gen::inRange<size_t>(0, records.size()))];
            std::string bytes = encodeRecord(chosen);
            bytes[*rc::gen::resize(100, rc::gen::inRange<size_t>(0, bytes.size()))] = *rc::gen::arbitrary<char>();
            RunResults run;
            refusalOf([&] {
                for (const Record& record : records) {
                    const std::string stream =
                        streamHeader() + frame(&record == &chosen ? bytes : encodeRecord(record));
                    for (const Record& decoded : recordsIn(stream)) run.add(decoded);
                }
            });
            if (!run.start) return;
            RC_ASSERT(summarize(run).size() == run.start->lanes.size());
            for (const Scores& window : run.scores) {
                RC_ASSERT(window.firstPosition + std::ssize(window.lanes.at(1).agrees) < run.start->ctx);
            }
        }));
    }

    void aFileCutAnywhereOpensUpToItsLastWholeFrame() {
        const size_t startBytes = streamOf({sample::start()}).size();
        int64_t positions = 0;
        for (size_t length = 0; length < m_stream.size(); length += 3) {
            if (length < startBytes) {
                QVERIFY(refusalOf([&] { open(m_stream.substr(0, length)); }).contains("holds no run"));
                continue;
            }
            const RunResults run = open(m_stream.substr(0, length));
            QVERIFY(run.partial());
            QVERIFY(run.start->notes.back().starts_with("The file ends before"));
            QVERIFY(scoredPositions(run) >= positions);
            positions = scoredPositions(run);
        }
        QCOMPARE(positions, 4);
        QCOMPARE(open(m_stream).start->notes, sample::start().notes);
    }

    void aDamagedFileOpensUpToTheDamage() {
        std::string bytes = m_stream;
        bytes.back() = static_cast<char>(~bytes.back());
        const RunResults run = open(bytes);
        QVERIFY(run.partial());
        QCOMPARE(scoredPositions(run), 4);
        QVERIFY(run.start->notes.back().find("damaged") != std::string::npos);
    }

    void namesAPathThatHoldsNoRun() {
        QVERIFY(refusalOf([&] { open("{}"); }).contains("my rün.kvs. This is not a KVScope run"));
        QVERIFY(refusalOf([&] { openRun(m_path.parent_path() / "absent"); }).contains("No such file"));
        QVERIFY(refusalOf([&] { openRun(m_path.parent_path()); }).contains("Is a directory"));
    }

    void aSavedRunOpensTheSame() {
        const RunResults run = sample::resultsOf(sample::records());
        saveRun(m_path, run, TextInRun::Kept);
        const RunResults opened = openRun(m_path);
        const auto contentsOf = [](const RunResults& r) {
            return streamOf({*r.start, r.values.at(0), r.values.at(1), r.stats.at(1).at(0), r.scores.at(0),
                             r.scores.at(1), r.tokens.at(0), r.memory.at(1).at(0), r.kernels.at(1).at(1),
                             r.noiseFloor.value(), r.end.value()});
        };
        QCOMPARE(contentsOf(opened), contentsOf(run));
    }

    void aLongWindowIsSavedInPieces() {
        const Scores scores = sample::scores(0, 10000, {std::vector<float>(9999, 0.5F)});
        saveRun(m_path, sample::resultsOf({sample::start({"bf16"}, 20000), scores}), TextInRun::Kept);
        QVERIFY(recordsIn(fileBytes()).size() > 2);
        QVERIFY(encodeRecord(openRun(m_path).scores.at(0)) == encodeRecord(scores));
    }

    void savesWithoutTheText() {
        saveRun(m_path, sample::resultsOf(sample::records()), TextInRun::LeftOut);
        const RunResults opened = openRun(m_path);
        QVERIFY(opened.tokens.empty() && !opened.partial());
        const LaneScores& lane = opened.scores.at(0).lanes.at(1);
        QVERIFY(lane.candidates.empty() && lane.candidateLogProbabilities.empty());
        QCOMPARE(lane.kl, (std::vector{0.25F, 0.5F, 1.5F}));
    }

    void savesNoPathWithoutTheText() {
        qputenv("HOME", "/home/secret one");
        RunStart start = sample::start({"bf16", "/home/secret one/a secret/plan.json", "secret/plan.json"});
        start.origin = {"~/secret model", {"bf16", "~/a secret/plan.json", "~/secret/plan.json"}, "cpu", "f32", 1};
        start.notes = {"Larger: /home/secret one/a secret/plan.json, secret/plan.json.",
                       "/home/secret one/secret model/w.safetensors is odd, as is /mnt/secret/x.safetensors."};
        const DecodeSweep sweep{{}, {}, {"/home/secret one/secret/plan.json failed its check."}};
        saveRun(m_path, sample::resultsOf({start, sweep, RunEnd{Outcome::Failed, "secret", 1}}), TextInRun::LeftOut);
        for (const Record& record : recordsIn(fileBytes())) QVERIFY(!encodeRecord(record).contains("secret"));
        const RunResults opened = openRun(m_path);
        QCOMPARE(opened.start->lanes.at(1).name, "plan.json");
        QCOMPARE(opened.start->notes.at(0), "Larger: plan.json, (2) plan.json.");
        QCOMPARE(opened.sweep.value().notes.at(0), "(2) plan.json failed its check.");
        QCOMPARE(opened.end.value().outcome, Outcome::Failed);
    }

    void anEarlierFileStaysUntilARunWithScoresEnds() {
        const std::filesystem::path folder = m_path.parent_path() / "folder";
        std::filesystem::create_directory(folder);
        for (const bool scored : {false, true}) {
            writeFile(folder / "run.kvs", "earlier");
            const std::vector<Record> records = scored ? sample::records() : std::vector<Record>{sample::start()};
            GrowingRunFile file(folder / "run.kvs");
            for (const Record& record : records) file.append(record);
            QCOMPARE(bytesOf(folder / "run.kvs"), "earlier");
            QCOMPARE(openRun(folder / std::format("run.partial-{}.kvs", getpid())).scores.empty(), !scored);
            QCOMPARE(file.finish(sample::resultsOf(records)), scored);
            QCOMPARE(bytesOf(folder / "run.kvs") == "earlier", !scored);
            QCOMPARE(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
        }
    }

    void aGrowingFileWaitsForTheStartAndIsAlwaysWhole() {
        std::filesystem::remove(m_path);
        GrowingRunFile(m_path).append(RunEnd{Outcome::Refused, "No such model."});
        QVERIFY(!std::filesystem::exists(m_path));

        GrowingRunFile file(m_path);
        std::vector<Record> kept;
        for (const Record& record : sample::records()) {
            file.append(record);
            if (!std::holds_alternative<Progress>(record)) kept.push_back(record);
            QCOMPARE(fileBytes(), streamOf(kept));
        }
    }

    void aFullDiskIsReportedAtTheEnd() {
        GrowingRunFile file("/dev/full");
        for (const Record& record : sample::records()) file.append(record);
        QVERIFY(!file.whole());
        QVERIFY_THROWS_EXCEPTION(std::runtime_error, file.finish(sample::resultsOf(sample::records())));
    }
};

QTEST_APPLESS_MAIN(RecordStreamTest)
#include "record_stream_test.moc"
