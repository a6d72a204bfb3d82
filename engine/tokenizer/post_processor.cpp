#include "engine/tokenizer/post_processor.h"

#include <optional>

namespace kvscope::tokenizer {
namespace {

Framing readTemplate(const Setting& step) {
    Framing framing;
    int texts = 0;
    for (const Setting& item : step["single"].elements()) {
        if (item["Sequence"].isSet()) {
            if (item["Sequence"]["id"].text() != "A") item["Sequence"]["id"].refuseValue();
            ++texts;
            continue;
        }
        for (const Setting& id : step["special_tokens"][item["SpecialToken"]["id"].text()]["ids"].elements()) {
            (texts == 0 ? framing.before : framing.after).push_back(id.integer());
        }
    }
    if (texts != 1) step["single"].refuseAsUnimplemented("a template that does not hold the text exactly once");
    return framing;
}

}  // namespace

Framing readPostProcessor(const Setting& postProcessor) {
    std::optional<Framing> framing;
    for (const Setting& step : postProcessor.steps("processors")) {
        const Setting type = step["type"];
        if (type.text() == "ByteLevel") continue;  // it changes only the tokens' offsets
        if (type.text() != "TemplateProcessing") type.refuseValue();
        if (framing) step.refuseAsUnimplemented("a second template");
        framing = readTemplate(step);
    }
    return framing.value_or(Framing{});
}

}  // namespace kvscope::tokenizer
