#include <fmt/format.h>

#include "app/cli/commands.h"
#include "app/cli/terminal.h"
#include "app/options/compare_options.h"
#include "engine/report/bench_reports.h"
#include "engine/support/files.h"
#include "engine/tokenizer/text_file.h"
#include "engine/tokenizer/tokenizer.h"

namespace kvscope {

void runBench(const BenchRequest& request, const std::string& jsonPath) {
    requireOutputs({jsonPath}, inputsOf(request.model, request.formats));
    const BenchResults results = withProgress([&](Job& job) { return bench(request, job); });
    deliver(textReport(results), {jsonOutput(jsonPath, [&] { return jsonReport(results); })});
}

void runTokenize(const std::string& model, const std::string& textPath) {
    const std::string text = readUserText(textPath);
    const Tokenizer tokenizer(withProgress([&](Job& job) {
        return ModelSource(model, job.downloadProgress()).fetch(ModelPart::Tokenizer) / "tokenizer.json";
    }));
    writeToStdout(fmt::format("[{}]\n", fmt::join(tokenizer.encode(text), ", ")));
}

}  // namespace kvscope
