#pragma once

#include <filesystem>
#include <functional>
#include <span>

#include "engine/records/run_results.h"

namespace kvscope {

// The whole run of these shards, in any order. Throws InputError unless they are all shards of one job, finished, and
// each there once.
RunResults mergeShards(std::span<const std::filesystem::path> files);

// Gives what a later shard adds to a run on that device.
void handOverShard(RunResults shard, const std::string& device, const std::function<void(Record)>& add);

// The first thing that keeps the windows of two runs from adding up, such as "the text"; empty if nothing does.
std::string_view differenceOfJobs(const RunStart& one, const RunStart& other);

// What a shard says of itself.
std::string shardNote(const RunStart& start);

// For what needs all of a run's windows. Throws InputError.
void refuseShard(const RunStart& start);

}  // namespace kvscope
