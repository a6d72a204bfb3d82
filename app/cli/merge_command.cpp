#include "app/cli/merge_command.h"

#include <format>

#include "app/cli/commands.h"
#include "app/options/compare_options.h"
#include "app/options/verdict_options.h"
#include "engine/records/shard_merge.h"
#include "engine/support/files.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

struct MergeArguments {
    std::vector<std::string> shards;
    VerdictOptions verdict;
    std::string outPath;
    std::string jsonPath;
};

Shard parseShard(const std::string& typed) {
    const size_t slash = typed.find('/');
    std::string index = typed.substr(0, slash);
    std::string count = slash == std::string::npos ? "" : typed.substr(slash + 1);
    if (!wholeNumber(1, mostShards)(count).empty() || !wholeNumber(0, std::stoi(count))(index).empty()) {
        throw InputError("--shard: '{}' is not I/N, with N from 1 to {} and I from 0 to N.", typed, mostShards);
    }
    return {std::stoi(index), std::stoi(count)};
}

ExitStatus runMerge(const MergeArguments& arguments) {
    const std::vector<std::filesystem::path> shards(std::from_range, arguments.shards);
    requireOutputs({arguments.outPath, arguments.jsonPath}, shards);
    RunResults run = mergeShards(shards);
    deliverRun(run, arguments.verdict.criteria(run.criteria), arguments.outPath, arguments.jsonPath);
    return gateStatus(run, arguments.verdict);
}

}  // namespace

CLI::Option* addShardOption(CLI::App& command, Shard& shard) {
    const auto read = [&shard](const std::string& typed) { shard = parseShard(typed); };
    return command.add_option_function<std::string>("--shard", read, "Score only this part of the windows, for merge")
        ->type_name("I/N");
}

void addMerge(CLI::App& app, ExitStatus& status) {
    const auto arguments = std::make_shared<MergeArguments>();
    CLI::App& command = *app.add_subcommand("merge", "Join the shards of a comparison into the whole run");
    command.add_option("SHARDS", arguments->shards, "What compare --shard saved, in any order")->required();
    addVerdictOptions(command, arguments->verdict);
    command.add_option("--out", arguments->outPath, "Save the whole run")->type_name("RUN.kvs");
    addJsonOption(command, arguments->jsonPath);
    command.callback([arguments, &status] { status = runMerge(*arguments); });
}

}  // namespace kvscope
