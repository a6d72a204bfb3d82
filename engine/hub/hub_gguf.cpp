#include "engine/hub/hub_gguf.h"

#include <ranges>

#include "engine/gguf/file_names.h"
#include "engine/gguf/model_config.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

// A model in the cache needs no request.
std::string chooseGguf(HubRepository& hub, const HubName& name) {
    if (const auto cached = name.modelsAmong(ggufFilesIn(hub.snapshot(), true)); cached.size() == 1)
        return cached.front();
    const std::vector<std::string> files = hub.files();
    const std::vector<std::string> models = name.modelsAmong(files);
    if (models.size() == 1) return models.front();
    const std::vector<std::string> offered = models.empty() ? HubName{}.modelsAmong(files) : models;
    if (offered.empty()) throw InputError("'{}' has no GGUF model. Check the name.", name.repository);
    throw InputError("'{}' has {} GGUF models{}. Name one as {}:FILE, or by the end of its name: {}.", name.repository,
                     models.empty() ? "no" : "several", name.tag.empty() ? "" : " whose names end in " + name.tag,
                     name.repository, someOf(offered));
}

}  // namespace

std::string someOf(const std::vector<std::string>& files) {
    constexpr size_t mostShown = 40;
    return joined(files | std::views::take(mostShown), ", ") + (files.size() > mostShown ? " and more" : "");
}

std::filesystem::path fetchGguf(HubRepository& hub, const HubName& name, bool mustRun) {
    const std::vector<std::string> parts = ggufPartsOf(chooseGguf(hub, name));
    for (const std::string& part : parts) {
        if (!mustRun || hub.isCached(part)) continue;
        hub.peek(part, [&](std::string_view start) {
            try {
                requireRunnable(readGgufHeader(std::as_bytes(std::span(start)), name.repository + '/' + part));
                return true;
            } catch (const GgufCutShort&) {
                return false;
            }
        });
    }
    for (const std::string& part : parts) {
        if (!hub.fetch(part)) throw InputError("'{}' has no {}. Check the file's name.", name.repository, part);
    }
    return hub.snapshot() / parts.front();
}

}  // namespace kvscope
