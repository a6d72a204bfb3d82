#include <format>
#include "app/cli/commands.h"

#include "app/cli/terminal.h"
#include "engine/support/wording.h"
#include "engine/tokenizer/text_file.h"
#include "engine/tokenizer/tokenizer.h"

namespace kvscope {

void runTokenize(const std::string& model, const std::string& textPath) {
    const std::string text = readUserText(textPath);
    const Tokenizer tokenizer(withProgress([&](Job& job) {
        return ModelSource(model, job.downloadProgress()).fetch(ModelPart::Tokenizer) / "tokenizer.json";
    }));
    writeToStdout(std::format("[{}]\n", joined(tokenizer.encode(text), ", ")));
}

}  // namespace kvscope
