#include "engine/hub/hub_gguf.h"

#include <algorithm>
#include <ranges>

#include "engine/checkpoint/gguf_description.h"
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

[[noreturn]] void refuseAbsent(const HubName& name, const std::string& file) {
    throw InputError("'{}' has no {}. Check the file's name.", name.repository, file);
}

// It views `start`, which this fills.
GgufHeader remoteHeaderOf(HubRepository& hub, const HubName& name, const std::string& file, std::string& start) {
    const auto parse = [&](std::string_view bytes) {
        return readGgufHeader(std::as_bytes(std::span(bytes)), name.repository + '/' + file);
    };
    std::optional<std::string> found = hub.peek(file, [&](std::string_view bytes) {
        try {
            parse(bytes);
            return true;
        } catch (const GgufCutShort&) {
            return false;
        }
    });
    if (!found) refuseAbsent(name, file);
    return parse(start = std::move(*found));
}

ModelDescription describeRemote(HubRepository& hub, const HubName& name, std::span<const std::string> parts) {
    std::string start;
    GgufHeader header = remoteHeaderOf(hub, name, parts.front(), start);
    for (const std::string& part : parts.subspan(1)) {
        requireRunnable(header);
        std::string other;
        header.tensors.merge(remoteHeaderOf(hub, name, part, other).tensors);
    }
    return describeGgufModel(header);
}

bool areCached(const HubRepository& hub, const std::vector<std::string>& parts) {
    return std::ranges::all_of(parts, [&](const std::string& part) { return hub.isCached(part); });
}

}  // namespace

std::string someOf(const std::vector<std::string>& files) {
    constexpr size_t mostShown = 40;
    return joined(files | std::views::take(mostShown), ", ") + (files.size() > mostShown ? " and more" : "");
}

ModelDescription describeHubGguf(HubRepository& hub, const HubName& name) {
    const std::vector<std::string> parts = ggufPartsOf(chooseGguf(hub, name));
    return areCached(hub, parts) ? readModelDescription(hub.snapshot() / parts.front())
                                 : describeRemote(hub, name, parts);
}

std::filesystem::path fetchGguf(HubRepository& hub, const HubName& name, bool mustRun) {
    const std::vector<std::string> parts = ggufPartsOf(chooseGguf(hub, name));
    if (mustRun && !areCached(hub, parts)) describeRemote(hub, name, parts);
    for (const std::string& part : parts) {
        if (!hub.fetch(part)) refuseAbsent(name, part);
    }
    return hub.snapshot() / parts.front();
}

}  // namespace kvscope
