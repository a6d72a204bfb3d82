#include "engine/catalog/cached_models.h"

#include <optional>

#include "engine/catalog/hub_cache.h"
#include "engine/catalog/hub_settings.h"
#include "engine/checkpoint/model_description.h"
#include "engine/checkpoint/weight_index.h"

namespace kvscope {
namespace {

namespace fs = std::filesystem;

// None if a file is missing or unreadable, or if the model is not supported.
std::optional<CachedModel> describeCached(const fs::path& root, const std::string& name) {
    try {
        const HubCache cache(root, name);
        if (!cache.has("config.json")) return std::nullopt;
        const ModelDescription model = readModelDescription(cache.snapshot());
        const std::set<std::string> files = cache.has(singleWeightsFile)
                                                ? std::set<std::string>{singleWeightsFile}
                                                : readShardNames(cache.snapshot() / weightIndexFile);
        CachedModel found{name, model.family, static_cast<int>(model.layers.size())};
        for (const std::string& file : files)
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
        if (std::optional<CachedModel> model = describeCached(root, name)) models.push_back(std::move(*model));
    }
    std::ranges::sort(models, {}, &CachedModel::name);
    return models;
}

bool isAtHand(const std::string& model) {
    std::error_code absent;
    return fs::is_directory(expandHome(model), absent) || describeCached(readHubSettings().cache, model).has_value();
}

}  // namespace kvscope
