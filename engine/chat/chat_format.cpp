#include "engine/chat/chat_format.h"

#include "engine/chat/jinja_renderer.h"
#include "engine/gguf/gguf_file.h"
#include "engine/gguf/special_tokens.h"
#include "engine/support/input_error.h"
#include "engine/support/json_file.h"
#include "engine/tokenizer/text_file.h"

namespace kvscope {
namespace {

constexpr size_t longestTemplateBytes = 1 << 20;
constexpr std::string_view renderItYourself =
    "Change the messages, or render them with transformers and give each chat as {\"text\": ...}.";

nlohmann::json settingsIn(const std::filesystem::path& path) {
    if (!std::filesystem::exists(path)) return nlohmann::json::object();
    nlohmann::json settings = readJsonFile(path);
    if (!settings.is_object()) throw InputError("{} is not a JSON object. Repair it or get it again.", path.string());
    return settings;
}

// By name. A file of its own counts before the config's.
std::map<std::string, std::string> templatesOf(const std::filesystem::path& folder, const nlohmann::json& config) {
    if (const auto file = folder / "chat_template.jinja"; std::filesystem::exists(file))
        return {{"default", readUserText(file)}};
    const nlohmann::json given = config.value("chat_template", nlohmann::json());
    if (given.is_string()) return {{"default", given.get<std::string>()}};
    std::map<std::string, std::string> named;
    for (nlohmann::json entry : given) {
        if (entry.is_object() && entry["template"].is_string() &&
            (entry["name"] == "default" || entry["name"] == "tool_use"))
            named[entry["name"].get<std::string>()] = entry["template"].get<std::string>();
    }
    return named;
}

// What tokenizer_config.json would hold.
nlohmann::json settingsIn(const GgufMetadata& metadata) {
    const auto checked = [&](std::string_view text) {
        requireUtf8(text, std::format("The chat template or a special token in {}", metadata.source()));
        return text;
    };
    nlohmann::json settings = nlohmann::json::object();
    for (const auto& [role, name] :
         {std::pair{"bos", "bos_token"}, {"eos", "eos_token"}, {"unknown", "unk_token"}, {"padding", "pad_token"}}) {
        if (const std::optional<int32_t> id = ggufTokenFor(metadata, role))
            settings[name] = checked(metadata.texts(ggufTokensKey)[*id]);
    }
    for (const auto& [name, key] :
         {std::pair{"default", "tokenizer.chat_template"}, {"tool_use", "tokenizer.chat_template.tool_use"}}) {
        if (metadata.has(key))
            settings["chat_template"].push_back({{"name", name}, {"template", checked(metadata.text(key))}});
    }
    return settings;
}

}  // namespace

ChatFormat::ChatFormat(const std::filesystem::path& model) {
    const bool isGguf = isGgufFile(model);
    const nlohmann::json config =
        isGguf ? settingsIn(GgufFile(model).metadata()) : settingsIn(model / "tokenizer_config.json");
    for (const nlohmann::json& settings : {settingsIn(model / "special_tokens_map.json"), config}) {
        for (const auto& [name, value] : settings.items()) {
            const nlohmann::json text = value.is_object() ? value.value("content", nlohmann::json()) : value;
            if (name.ends_with("_token") && text.is_string()) m_specialTokens[name] = text.get<std::string>();
        }
    }
    for (const auto& [name, source] : templatesOf(model, config)) {
        try {
            if (source.size() > longestTemplateBytes) throw jinja::TemplateError("it is longer than 1 MiB");
            m_templates[name] = jinja::parse(source);
        } catch (const jinja::TemplateError& error) {
            throw InputError(
                "Cannot use the chat template in {}: {}. Render the chats with transformers, and give each "
                "as {{\"text\": ...}}.",
                model.string(), error.what());
        }
    }
    if (m_templates.contains("default")) return;
    throw InputError(
        "The text holds chat messages, but {} has no chat template in {}. Use the model's instruct version, or give "
        "texts.",
        model.string(), isGguf ? "its metadata" : "chat_template.jinja or tokenizer_config.json");
}

std::string ChatFormat::render(jinja::Value messages, jinja::Value tools, std::string_view source) const {
    const jinja::Node& root =
        m_templates.at(!tools.is_null() && m_templates.contains("tool_use") ? "tool_use" : "default");
    jinja::Value variables = m_specialTokens;
    variables["messages"] = std::move(messages);
    variables["tools"] = std::move(tools);
    variables["documents"] = nullptr;
    variables["add_generation_prompt"] = false;
    try {
        return jinja::render(root, std::move(variables));
    } catch (const jinja::TemplateError& error) {
        std::string_view cause = error.what();
        if (cause.ends_with('.') || cause.ends_with('!')) cause.remove_suffix(1);
        throw InputError("{} does not pass the model's chat template: {}. {}", source, cause, renderItYourself);
    }
}

}  // namespace kvscope
