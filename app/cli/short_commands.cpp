#include <fmt/format.h>

#include "app/cli/commands.h"
#include "app/cli/terminal.h"
#include "engine/format/format.h"
#include "engine/report/bench_reports.h"
#include "engine/support/files.h"
#include "engine/tokenizer/text_file.h"
#include "engine/tokenizer/tokenizer.h"

namespace kvscope {

void runBench(const BenchRequest& request, const std::string& jsonPath) {
    requireOutputs({jsonPath}, {});
    const BenchResults results = withProgress([&](Job& job) { return bench(request, job); });
    if (!jsonPath.empty()) writeFile(jsonPath, jsonReport(results));
    writeToStdout(textReport(results));
}

void runTokenize(const std::string& model, const std::string& textPath) {
    const std::string text = readUserText(textPath);
    const Tokenizer tokenizer(withProgress([&](Job& job) {
        return ModelSource(model, job.downloadProgress()).fetch(ModelPart::Tokenizer) / "tokenizer.json";
    }));
    writeToStdout(fmt::format("[{}]\n", fmt::join(tokenizer.encode(text), ", ")));
}

void runFormats() {
    constexpr int headDim = 128;
    std::string text = fmt::format("{:<21}{:>6}  {}\n", "Format", "Bits", "Stores");
    for (const Preset& preset : presets()) {
        text += fmt::format("{:<21}{:>6.2f}  {}\n", preset.name, bitsPerValue(preset.quantizer, headDim), preset.about);
    }
    writeToStdout(fmt::format(
        "{}\nBits are for one value, scales included, at a head size of {}. Set K and V apart as in k=q8_0,v=q4_0.\n",
        text, headDim));
}

}  // namespace kvscope
