#include "engine/hub/model_source.h"

#include <format>
#include <vector>

#include "engine/checkpoint/weight_index.h"
#include "engine/gguf/file_names.h"
#include "engine/gguf/gguf_file.h"
#include "engine/hub/hub_gguf.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

namespace fs = std::filesystem;

// " Did you mean ...?" if there are models beside the missing one.
std::string suggestionFor(fs::path missing) {
    if (!missing.has_filename()) missing = missing.parent_path();
    std::vector<std::string> models;
    std::error_code unreadable;
    for (const auto& entry : fs::directory_iterator("." / missing.parent_path(), unreadable)) {
        if (fs::exists(entry.path() / "config.json", unreadable) || hasGgufEnding(entry.path().string()))
            models.push_back(entry.path().filename());
    }
    if (models.empty()) return {};
    const fs::path nearest = missing.parent_path() / nearestName(missing.filename().string(), models);
    return std::format(" Did you mean {}?", nearest.string());
}

// Empty if the folder has safetensors weights or no GGUF model.
fs::path ggufStandingFor(const fs::path& folder) {
    std::error_code unreadable;
    if (fs::exists(folder / singleWeightsFile, unreadable) || fs::exists(folder / weightIndexFile, unreadable))
        return {};
    const std::vector<std::string> models = ggufModelsAmong(ggufFilesIn(folder, false));
    if (models.size() > 1)
        throw InputError("{} holds several GGUF models. Name one of the files: {}.", folder.string(), someOf(models));
    return models.empty() ? fs::path() : folder / models.front();
}

std::string_view kindOfPath(std::string_view name) {
    return hasGgufEnding(name) ? "file" : "folder";
}

}  // namespace

ModelSource::ModelSource(std::string name, DownloadProgress progress)
    : m_name(std::move(name)), m_folder(expandHome(m_name)) {
    std::error_code fault;
    const fs::file_status status = fs::status(m_folder, fault);
    if (fs::is_directory(status) || isGgufFile(m_folder)) {
        m_gguf = fs::is_directory(status) ? ggufStandingFor(m_folder) : m_folder;
        return;
    }
    if (fs::exists(status)) {
        throw InputError(
            "{} is a file, but not a GGUF file. Name the folder that holds config.json and the safetensors weights.",
            m_name);
    }
    if (m_name.starts_with("https://") || m_name.starts_with("http://")) {
        throw InputError("{} is a web address. Give only the model's name, as OWNER/NAME or OWNER/NAME/FILE.gguf.",
                         m_name);
    }
    const std::optional<HubName> hubName = parseHubName(m_name);
    if (!hubName) {
        throw InputError("Cannot open the model {} '{}': {}. Check the path, or give a hub name as OWNER/NAME.{}",
                         kindOfPath(m_name), m_name, fault.message(), suggestionFor(m_folder));
    }
    if (!progress) progress = [](const std::string&, int64_t, int64_t) {};
    m_hubName = *hubName;
    m_hub = std::make_unique<HubRepository>(m_hubName.repository, std::move(progress));
}

ModelSource::ModelSource(ModelSource&&) noexcept = default;
ModelSource& ModelSource::operator=(ModelSource&&) noexcept = default;
ModelSource::~ModelSource() = default;

fs::path ModelSource::fetch(ModelPart part) {
    if (m_gguf.empty() && isGguf()) {
        const bool mustRun = part == ModelPart::Config || part == ModelPart::Weights;
        takeAsHubName([&] { m_gguf = fetchGguf(*m_hub, m_hubName, mustRun); });
    }
    if (isGguf()) return m_gguf;
    switch (part) {
    case ModelPart::Config:
        takeAsHubName([&] {
            requireFile("config.json",
                        "Name a model in Hugging Face form: config.json beside safetensors weights. A GGUF file on the "
                        "hub is OWNER/NAME/FILE.gguf.");
        });
        if (m_hub) m_hub->fetchOptional("generation_config.json");
        break;
    case ModelPart::Tokenizer:
        requireFile("tokenizer.json", "Add the one that transformers saves, or give token ids with --tokens.");
        break;
    case ModelPart::ChatFormat:
        for (const char* file : {"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"}) {
            if (m_hub) m_hub->fetchOptional(file);
        }
        break;
    case ModelPart::Weights:
        if (m_hub) fetchWeights();
        break;
    }
    return m_hub ? m_hub->snapshot() : m_folder;
}

fs::path ModelSource::tokenizerFile() {
    const fs::path model = fetch(ModelPart::Tokenizer);
    return isGguf() ? model : model / "tokenizer.json";
}

ModelDescription ModelSource::outline() {
    if (!m_hubName.isGguf()) return readModelDescription(fetch(ModelPart::Config));
    ModelDescription model;
    takeAsHubName([&] { model = describeHubGguf(*m_hub, m_hubName); });
    return model;
}

void ModelSource::requireFile(const std::string& file, std::string_view advice) {
    std::error_code unreadable;  // left to the file's reader, which names the cause
    const bool found = m_hub ? m_hub->fetch(file) : fs::exists(m_folder / file, unreadable) || unreadable;
    if (!found) throw InputError("{} has no {}. {}", m_name, file, advice);
}

void ModelSource::takeAsHubName(const std::function<void()>& firstFetch) {
    // "models/lama" is a valid hub name, but next to a folder "models" it is more likely a mistyped path.
    std::error_code unreadable;
    const bool mayBePath =
        m_hub && (!m_folder.has_parent_path() || fs::is_directory(m_folder.parent_path(), unreadable));
    const auto refusePath = [&](const std::exception& error) {
        throw InputError("There is no {} {}.{} Taken as a hub name: {}", kindOfPath(m_name),
                         fs::absolute(m_folder).string(), suggestionFor(m_folder), error.what());
    };
    try {
        firstFetch();
    } catch (const InputError& error) {
        if (mayBePath) refusePath(error);
        throw;
    } catch (const TransferError& error) {
        if (mayBePath) refusePath(error);
        throw;
    }
}

void ModelSource::fetchWeights() {
    if (m_hub->isCached(singleWeightsFile)) return;
    if (!m_hub->isCached(weightIndexFile) && m_hub->fetch(singleWeightsFile)) return;
    if (!m_hub->fetch(weightIndexFile)) refuseMissingWeights(m_name);
    for (const std::string& shard : readShardNames(m_hub->snapshot() / weightIndexFile)) {
        requireFile(shard, "Its index lists that file, so the upload is incomplete; use another copy of the model.");
    }
}

}  // namespace kvscope
