#pragma once

#include <filesystem>
#include <map>

#include "engine/chat/jinja_parser.h"
#include "engine/chat/jinja_values.h"

namespace kvscope {

// A model's chat template with its special tokens. Throws InputError.
class ChatFormat {
public:
    // `model` is a folder or a GGUF file.
    explicit ChatFormat(const std::filesystem::path& model);

    // As transformers' apply_chat_template gives it. `tools` may be null. `source` names the chat in a message.
    std::string render(jinja::Value messages, jinja::Value tools, std::string_view source) const;

private:
    std::map<std::string, jinja::Node> m_templates;  // "default", and maybe "tool_use"
    jinja::Value m_specialTokens = jinja::Value::object();
};

}  // namespace kvscope
