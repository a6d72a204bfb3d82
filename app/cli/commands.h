#pragma once

#include <string>

#include "app/options/exit_status.h"
#include "app/options/verdict_options.h"
#include "engine/records/resumption.h"
#include "engine/records/worker_request.h"

// The commands, once their options are parsed. An empty path asks for no file.
namespace kvscope {

struct CompareOutputs {
    std::string runPath;
    std::string jsonPath;
    std::string tracePath;
    // What the saved run holds besides the comparison.
    bool triesFixes = false;
    bool sweep = false;
    std::string prompt;
    bool attribute = false;
    int attributedWindows = 0;
    bool probesRecall = false;
    RecallSizes recall;
};

// For a request that makes a run, or with a resumption goes on with one. No output may be one of `inputs`.
ExitStatus runAndReport(const WorkerRequest& request, const std::vector<std::filesystem::path>& inputs,
                        const VerdictOptions& verdict, const CompareOutputs& outputs,
                        std::optional<Resumption> resumption = {});
// Gives the run these criteria, prints its table and writes its files.
void deliverRun(RunResults& run, const VerdictCriteria& criteria, const std::string& runPath,
                const std::string& jsonPath);
// Those of the engine's formats that fit the model's heads. It says which do not.
std::vector<std::string> formatsToTry(const std::string& engine, const std::string& model);
// Saves the first run, marked as a recording, with the kernel records of the second in place of its own.
void runSplice(const std::string& qualityPath, const std::string& kernelsPath, const std::string& outPath);
void runTokenize(const std::string& model, const std::string& textPath);

// The version, and each back end's device or why it cannot be used.
std::string versionText();

// Serves the window: reads a request from stdin and writes its records to stdout, until stdin closes.
ExitStatus runWorker();

}  // namespace kvscope
