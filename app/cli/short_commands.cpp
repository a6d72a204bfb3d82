#include <format>
#include "app/cli/commands.h"

#include "app/cli/terminal.h"
#include "engine/chat/workload.h"
#include "engine/jobs/estimate.h"
#include "engine/support/wording.h"

namespace kvscope {

void runTokenize(const std::string& model, const std::string& textPath) {
    const Workload workload(textPath);
    const std::vector<int32_t> tokens = withProgress([&](Job& job) {
        ModelSource source(model, job.downloadProgress());
        const Tokenizer tokenizer(source.tokenizerFile());
        return workload.tokens(tokenizer, [&] { return source.fetch(ModelPart::ChatFormat); });
    });
    if (const std::string note = workload.note(); !note.empty()) writeToStderr("Note: " + note);
    writeToStdout(std::format("[{}]\n", joined(tokens, ", ")));
}

std::string versionText() {
    std::string text = "KVScope " KVSCOPE_VERSION;
    for (const FoundDevice& device : listDevices().devices) {
        const std::string found = device.name + (device.hasBf16 ? "" : ", without bf16");
        text += std::format("\n{}: {}", device.option, device.name.empty() ? "not usable: " + device.problem : found);
    }
    return text;
}

}  // namespace kvscope
