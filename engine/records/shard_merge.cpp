#include "engine/records/shard_merge.h"

#include <algorithm>
#include <format>
#include <map>
#include <ranges>

#include "engine/records/record_codec.h"
#include "engine/records/run_file.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr size_t mostMissingShardsNamed = 8;

struct ShardFile {
    std::filesystem::path path;
    RunStart start;
};

RunResults openShard(const std::filesystem::path& path) {
    RunResults run = openRun(path);
    const Shard& shard = run.start.value().shard;
    if (run.partial()) {
        throw InputError("{} did not finish. Repeat it with --shard {}/{}, or go on with 'kvscope-cli resume'.",
                         path.string(), shard.index, shard.count);
    }
    return run;
}

// All that is stored of them, since two plans may share a name.
std::string storedLanes(const RunStart& start) {
    RunStart lanes;
    lanes.lanes = start.lanes;
    return encodeRecord(lanes);
}

void requireSameJob(const ShardFile& one, const ShardFile& other) {
    const std::string_view difference = differenceOfJobs(one.start, other.start);
    if (difference.empty()) return;
    throw InputError("{} and {} are from different jobs: they differ in {}. Give the shards of one job.",
                     one.path.string(), other.path.string(), difference);
}

void requireAll(const std::map<int, ShardFile>& byPlace) {
    const int count = byPlace.begin()->second.start.shard.count;
    const auto missing = std::views::iota(0, count) |
                         std::views::filter([&](int place) { return !byPlace.contains(place); }) |
                         std::ranges::to<std::vector>();
    if (missing.empty()) return;
    const auto named = [count](int place) {
        return place == 0 ? std::format("0/{0} (or {0}/{0})", count) : std::format("{}/{}", place, count);
    };
    throw InputError("{} of the {} shards {} missing: {}{}. Run compare with --shard for each, and give all the files.",
                     missing.size(), count, missing.size() == 1 ? "is" : "are",
                     joined(missing | std::views::take(mostMissingShardsNamed) | std::views::transform(named), ", "),
                     missing.size() > mostMissingShardsNamed ? " and more" : "");
}

}  // namespace

// The first shard alone gives what a whole run takes from its first window. Times of another device are left out.
void handOverShard(RunResults shard, const std::string& device, const std::function<void(Record)>& add) {
    const auto addAll = [&](auto&& records) {
        for (auto& record : records) add(std::move(record));
    };
    for (const auto& some : shard.tokenTexts | std::views::chunk(TokenTexts::mostTokens))
        add(TokenTexts{{std::from_range, std::views::keys(some)}, {std::from_range, std::views::values(some)}});
    addAll(shard.tokens);
    addAll(shard.scores);
    const auto measured = std::views::filter([](const auto& layer) { return !layer.heads.empty(); });
    addAll(shard.values | measured);
    addAll(shard.stats | std::views::join | measured);
    addAll(shard.memory | std::views::join);

    const RunStart& start = shard.start.value();
    for (const std::string& note : start.notes) {
        if (note != shardNote(start)) add(RunNote{note});
    }
    if (start.device == device) return addAll(shard.kernels | std::views::join);
    add(RunNote{std::format("Some shards ran on {}. Kernel times are those of the others.", start.device)});
}

// Each file is read twice, so that only one shard's statistics are in memory beside the sum.
RunResults mergeShards(std::span<const std::filesystem::path> files) {
    std::map<int, ShardFile> byPlace;
    for (const std::filesystem::path& path : files) {
        const ShardFile file{path, openShard(path).start.value()};
        const Shard& shard = file.start.shard;
        if (shard.isWhole() && files.size() > 1)
            throw InputError("{} is a whole run, not a shard. Leave it out.", path.string());
        if (!byPlace.empty()) requireSameJob(byPlace.begin()->second, file);
        if (const auto [other, isNew] = byPlace.emplace(shard.place(), file); !isNew) {
            throw InputError("{} and {} are the same shard, {}/{}. Give each once.", other->second.path.string(),
                             path.string(), shard.index, shard.count);
        }
    }
    if (byPlace.empty()) throw InputError("There are no shards to merge. Name their files.");
    requireAll(byPlace);

    RunResults whole = openShard(byPlace.begin()->second.path);
    for (const ShardFile& file : byPlace | std::views::values | std::views::drop(1)) {
        RunResults shard = openShard(file.path);
        whole.end.value().seconds += shard.end.value().seconds;
        handOverShard(std::move(shard), byPlace.begin()->second.start.device,
                      [&](Record record) { whole.add(std::move(record)); });
    }
    RunStart& start = whole.start.value();
    std::erase(start.notes, shardNote(start));
    if (!start.shard.isWhole())
        start.notes.push_back(std::format("Merged from {} shards; the time is their sum.", start.shard.count));
    start.shard = {};
    start.textOfAllShards.clear();
    return whole;
}

std::string_view differenceOfJobs(const RunStart& one, const RunStart& other) {
    std::string_view first;
    const auto compare = [&](std::string_view what, const auto& part) {
        if (first.empty() && std::invoke(part, one) != std::invoke(part, other)) first = what;
    };
    compare("the number of shards", [](const RunStart& start) { return start.shard.count; });
    compare("KVScope's version", &RunStart::version);
    compare("the model", &RunStart::modelHash);
    compare("--ctx", &RunStart::ctx);
    compare("the number of windows", &RunStart::windows);
    compare("the text", [](const RunStart& start) {
        return start.shard.isWhole() ? start.origin.textHash : start.textOfAllShards;
    });
    compare("--compute", &RunStart::compute);
    compare("--page-size", &RunStart::pageTokens);
    compare("the formats", storedLanes);
    return first;
}

std::string shardNote(const RunStart& start) {
    const Shard& shard = start.shard;
    return std::format("This is shard {}/{}: windows {} to {} of {}. 'kvscope-cli merge' joins it to the others.",
                       shard.index, shard.count, shard.firstWindow(start.windows) + 1, shard.endWindow(start.windows),
                       start.windows);
}

void refuseShard(const RunStart& start) {
    if (!start.shard.isWhole()) throw InputError("This run is one shard. Join them with 'kvscope-cli merge' first.");
}

}  // namespace kvscope
