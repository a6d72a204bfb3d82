#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "engine/catalog/hub_name.h"

namespace kvscope {

enum class ModelPart : uint8_t {
    Config,      // config.json, and generation_config.json if there is one
    Tokenizer,   // tokenizer.json
    ChatFormat,  // tokenizer_config.json, special_tokens_map.json and chat_template.jinja, those that there are
    Weights,     // model.safetensors, or the index and its shards
};

// Called several times a second while a file downloads. It may throw to stop; a later call resumes the download.
using DownloadProgress = std::function<void(const std::string& file, int64_t doneBytes, int64_t totalBytes)>;

class HubRepository;
struct ModelDescription;

// A model as the user names it: a folder, a GGUF file, or a name on the Hugging Face hub. Parts come one at a time, so
// that a fault in the config or the text is found before the weights download; a GGUF file is all of them. Throws
// InputError for a model that is not there or may not be had, and std::runtime_error for a transfer that fails.
class ModelSource {
public:
    ModelSource(std::string name, DownloadProgress progress);
    ModelSource(ModelSource&&) noexcept;
    ModelSource& operator=(ModelSource&&) noexcept;
    ~ModelSource();

    // Returns the folder or the GGUF file that holds the part, the same for all parts.
    std::filesystem::path fetch(ModelPart part);
    std::filesystem::path tokenizerFile();
    // Downloads no weights, and so may lack the RoPE scaling that a GGUF file keeps among them.
    ModelDescription outline();
    bool isGguf() const { return !m_gguf.empty() || m_hubName.isGguf(); }

private:
    void requireFile(const std::string& file, std::string_view advice);
    void takeAsHubName(const std::function<void()>& firstFetch);
    void fetchWeights();

    std::string m_name;
    std::filesystem::path m_folder;
    std::filesystem::path m_gguf;  // once it is on this machine
    HubName m_hubName;
    std::unique_ptr<HubRepository> m_hub;  // null for a path
};

}  // namespace kvscope
