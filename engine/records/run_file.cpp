#include "engine/records/run_file.h"

#include <unistd.h>

#include <algorithm>
#include <deque>
#include <format>
#include <fstream>
#include <functional>
#include <future>
#include <ranges>
#include <system_error>

#include "engine/records/path_remover.h"
#include "engine/records/record_stream.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

// Keeps a frame under the stream's limit with the most lanes.
constexpr size_t positionsPerFrame = 4096;
constexpr size_t readBytes = 1 << 18;
constexpr std::string_view cutNote = "The file ends before the run does. These are the results up to there.";
constexpr std::string_view damageNote = "These are the results up to a fault in the file.";

using ByteSink = std::function<void(std::string_view)>;

template <typename T>
std::vector<T> slice(const std::vector<T>& list, size_t first, size_t count) {
    const auto at = [&](size_t index) { return list.begin() + static_cast<ptrdiff_t>(std::min(index, list.size())); };
    return {at(first), at(first + count)};
}

Scores frameOf(const Scores& window, size_t first, TextInRun text) {
    const size_t candidates = text == TextInRun::Kept ? positionsPerFrame * candidateCount : 0;
    Scores piece{window.window, window.firstPosition + static_cast<int>(first), {}};
    for (const LaneScores& lane : window.lanes) {
        piece.lanes.push_back({slice(lane.kl, first, positionsPerFrame),
                               slice(lane.targetLogProbability, first, positionsPerFrame),
                               slice(lane.agrees, first, positionsPerFrame),
                               slice(lane.candidates.items(), first * candidateCount, candidates),
                               slice(lane.candidateLogProbabilities.items(), first * candidateCount, candidates)});
    }
    return piece;
}

void writeText(const ByteSink& write, const RunResults& results) {
    for (const WindowTokens& window : results.tokens) write(encodeFrame(window));
    auto tokens = results.tokenTexts | std::views::keys | std::ranges::to<std::vector>();
    std::ranges::sort(tokens);
    for (size_t first = 0; first < tokens.size(); first += TokenTexts::mostTokens) {
        TokenTexts texts{slice(tokens, first, TokenTexts::mostTokens), {}};
        for (const int32_t token : texts.tokens) texts.texts.push_back(results.tokenTexts.at(token));
        write(encodeFrame(texts));
    }
    for (const PromptReplies& replies : results.replies) write(encodeFrame(replies));
    for (const auto& tensor : results.tensors) write(encodeFrame(*tensor));
}

void writeRun(const ByteSink& write, const RunResults& results, TextInRun text) {
    const auto addAll = [&](const auto& records) {
        for (const auto& record : records) write(encodeFrame(record));
    };
    const auto addMeasured = [&](const auto& layers) {
        for (const auto& layer : layers) write(layer.heads.empty() ? "" : encodeFrame(layer));
    };
    const auto addIfThere = [&](const auto& record) {
        if (record) write(encodeFrame(*record));
    };
    const PathRemover withoutPaths(results.start.value());
    const auto addPrivate = [&](const auto& record) {
        if (record) write(encodeFrame(text == TextInRun::Kept ? *record : withoutPaths(*record)));
    };
    write(streamHeader());
    addPrivate(results.start);
    // What the ranked table needs comes first, so that a cut copy still shows it.
    addIfThere(results.noiseFloor);
    addIfThere(results.criteria);
    addIfThere(results.otherKernelSource);
    std::ranges::for_each(results.memory, addAll);
    std::ranges::for_each(results.kernels, addAll);
    for (const Scores& window : results.scores) {
        for (size_t first = 0; first < window.lanes.front().kl.size(); first += positionsPerFrame) {
            write(encodeFrame(frameOf(window, first, text)));
        }
    }
    addMeasured(results.values);
    std::ranges::for_each(results.stats, addMeasured);
    addAll(results.clues | std::views::values);
    addIfThere(results.engineCheck);
    addIfThere(results.recall);
    addAll(results.attributions);
    addPrivate(results.tuning);
    addIfThere(results.timeline);
    addPrivate(results.sweep);
    if (text == TextInRun::Kept) writeText(write, results);
    addPrivate(results.end);
}

OutputFile writeRunFile(const std::filesystem::path& path, const RunResults& results, TextInRun text) {
    return writeFile(path,
                     [&](OutputFile& file) { writeRun(std::bind_front(&OutputFile::write, &file), results, text); });
}

[[noreturn]] void refuseUnreadable(const std::string& name) {
    throw InputError("Cannot read {}: {}. Check the path.", name, lastSystemError());
}

// Returns whether the file ends with a whole frame. Large frames are unpacked on other threads, a few ahead.
bool readRecords(std::istream& file, RunResults& results) {
    constexpr size_t framesAhead = 4;
    constexpr size_t bytesWorthAThread = 1 << 14;
    std::deque<std::future<std::optional<Record>>> unpacking;
    const auto addAllBut = [&](size_t left) {
        for (; unpacking.size() > left; unpacking.pop_front()) {
            if (std::optional<Record> record = unpacking.front().get()) results.add(std::move(*record));
        }
    };
    RecordDecoder decoder;
    const auto nextFrame = [&] {
        try {
            return decoder.nextFrame();
        } catch (const InputError&) {
            addAllBut(0);
            throw;
        }
    };
    std::string block(readBytes, 0);
    while (file.read(block.data(), std::ssize(block)).gcount() > 0) {
        decoder.feed(std::string_view(block).substr(0, file.gcount()));
        while (const std::optional<std::string_view> frame = nextFrame()) {
            using enum std::launch;
            unpacking.push_back(std::async(frame->size() < bytesWorthAThread ? deferred : async | deferred, decodeFrame,
                                           std::string(*frame)));
            addAllBut(framesAhead);
        }
    }
    addAllBut(0);
    return !decoder.holdsUnusedBytes();
}

}  // namespace

GrowingRunFile::GrowingRunFile(std::filesystem::path path) : m_path(std::move(path)) {
    std::error_code absent;
    if (isStream(m_path) || !std::filesystem::exists(m_path, absent)) return;
    m_beside = std::filesystem::canonical(m_path, absent).replace_extension(std::format("partial-{}.kvs", getpid()));
}

void GrowingRunFile::beginWith(const RunResults& earlier) {
    m_file = writeRunFile(m_path, earlier, TextInRun::Kept);
    m_beside.clear();
}

void GrowingRunFile::append(const Record& record) {
    try {
        if (std::holds_alternative<RunStart>(record)) {
            m_file.emplace(grown(), m_path).write(streamHeader());
        }
        if (m_file && !std::holds_alternative<Progress>(record)) m_file->write(encodeFrame(record));
        m_holdsScores |= m_file && std::holds_alternative<Scores>(record);
    } catch (const std::runtime_error& error) {
        m_file.reset();
        m_fault = error.what();
    }
}

bool GrowingRunFile::finish(const RunResults& results) {
    m_file.reset();
    if (!results.start) return false;
    if (isStream(m_path)) return m_fault.empty() ? true : throw std::runtime_error(m_fault);
    const bool replaces = m_beside.empty() || !results.scores.empty() || !results.partial();
    try {
        if (replaces) saveRun(m_path, results, TextInRun::Kept);
    } catch (const std::runtime_error& error) {
        saveInTheRoomOfTheRecords(results, error.what());
    }
    std::error_code absent;
    std::filesystem::remove(m_beside, absent);
    return replaces;
}

// On a full disk there is no room for a second file.
void GrowingRunFile::saveInTheRoomOfTheRecords(const RunResults& results, const std::string& cause) {
    std::error_code absent;
    const uintmax_t room = std::filesystem::file_size(grown(), absent);
    if (absent || room == 0) throw std::runtime_error(cause);
    std::string bytes;
    writeRun([&](std::string_view more) { bytes += more; }, results, TextInRun::Kept);
    if (bytes.size() > room) {
        if (!m_holdsScores && std::filesystem::remove(m_beside, absent)) throw std::runtime_error(cause);
        const std::string_view rest = m_fault.empty() ? "" : " Make room, and 'kvscope-cli resume' completes it.";
        throw std::runtime_error(
            std::format("{} What was written until then is in {}.{}", cause, grown().string(), rest));
    }
    OutputFile file(grown(), m_path);
    file.write(bytes);
    file.sync();
    if (!m_beside.empty()) std::filesystem::rename(m_beside, std::filesystem::canonical(m_path));
}

void saveRun(const std::filesystem::path& path, const RunResults& results, TextInRun text) {
    if (!results.start) throw InputError("There is no run to save yet. Start one first.");
    writeRunFile(path, results, text);
}

RunResults openRun(const std::filesystem::path& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file.is_open()) refuseUnreadable(path.string());
    return openRun(file, path.string());
}

RunResults openRun(std::istream& file, const std::string& name) {
    RunResults results;
    std::string note;
    try {
        const bool whole = readRecords(file, results);
        if (!whole || !results.end) note = cutNote;
    } catch (const InputError& error) {
        if (!results.start) throw InputError("Cannot open {}. {}", name, error.what());
        note = std::format("{} {}", damageNote, error.what());
    }
    if (file.bad()) refuseUnreadable(name);
    if (!results.start) throw InputError("{} is empty or cut short: it holds no run. Get it again.", name);
    std::vector<std::string>& notes = results.start->notes;
    if (!note.empty() && std::ranges::count(notes, note) == 0) notes.push_back(note);
    return results;
}

void forgetCut(RunStart& start) {
    std::erase_if(start.notes, [](const std::string& note) { return note == cutNote || note.starts_with(damageNote); });
}

}  // namespace kvscope
