#include "engine/catalog/cached_models.h"

#include <optional>

#include "engine/catalog/hub_cache.h"
#include "engine/catalog/hub_name.h"
#include "engine/catalog/hub_settings.h"
#include "engine/checkpoint/model_description.h"
#include "engine/checkpoint/weight_index.h"
#include "engine/gguf/file_names.h"
#include "engine/gguf/gguf_file.h"

namespace kvscope {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> weightFilesOf(const HubCache& cache, const std::string& ggufFile) {
    if (!ggufFile.empty()) return ggufPartsOf(ggufFile);
    if (cache.has(singleWeightsFile)) return {singleWeightsFile};
    return {std::from_range, readShardNames(cache.snapshot() / weightIndexFile)};
}

// The repository's checkpoint, or one of its GGUF models. None if a file is missing or unreadable, or if the model is
// not supported.
std::optional<CachedModel> describeCached(const HubCache& cache, const std::string& name, const std::string& ggufFile) {
    try {
        if (!cache.has(ggufFile.empty() ? "config.json" : ggufFile)) return std::nullopt;
        const ModelDescription model = readModelDescription(cache.snapshot() / ggufFile);
        CachedModel found{ggufFile.empty() ? name : name + '/' + ggufFile, model.family,
                          static_cast<int>(model.layers.size())};
        found.isGguf = !ggufFile.empty();
        for (const std::string& file : weightFilesOf(cache, ggufFile))
            found.weightBytes += static_cast<int64_t>(fs::file_size(cache.snapshot() / file));
        return found;
    } catch (const std::runtime_error&) {
        return std::nullopt;
    }
}

}  // namespace

std::vector<CachedModel> cachedModels() {
    constexpr std::string_view prefix = "models--";
    const fs::path root = readHubSettings().cache;
    std::vector<CachedModel> models;
    std::error_code absent;
    for (const auto& entry : fs::directory_iterator(root, absent)) {
        std::string name = entry.path().filename();
        if (!name.starts_with(prefix)) continue;
        name.erase(0, prefix.size());
        if (const size_t dashes = name.find("--"); dashes != std::string::npos) name.replace(dashes, 2, "/");
        const HubCache cache(root, name);
        std::vector<std::string> files = ggufModelsAmong(ggufFilesIn(cache.snapshot(), true));
        files.emplace_back();
        for (const std::string& file : files) {
            if (std::optional<CachedModel> model = describeCached(cache, name, file))
                models.push_back(std::move(*model));
        }
    }
    std::ranges::sort(models, {}, &CachedModel::name);
    return models;
}

bool isModelFile(const std::string& path) {
    return isGgufFile(expandHome(path));
}

bool isAtHand(const std::string& model) {
    std::error_code absent;
    if (fs::is_directory(expandHome(model), absent) || isModelFile(model)) return true;
    const std::optional<HubName> name = parseHubName(model);
    if (!name) return false;
    const HubCache cache(readHubSettings().cache, name->repository);
    if (!name->isGguf()) return describeCached(cache, model, {}).has_value();
    const std::vector<std::string> files = name->modelsAmong(ggufFilesIn(cache.snapshot(), true));
    return files.size() == 1 && describeCached(cache, model, files.front()).has_value();
}

}  // namespace kvscope
