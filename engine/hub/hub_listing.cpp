#include <format>

#include "engine/hub/hub_repository.h"
#include "engine/support/input_error.h"
#include "engine/support/json_file.h"

// What a repository tells without a download.
namespace kvscope {

std::vector<std::string> HubRepository::files() {
    constexpr size_t largestListingBytes = size_t{16} << 20;
    const std::string subject = "list of files";
    const std::string revision = m_cache.commit().empty() ? "main" : m_cache.commit();
    std::string text;
    reach(subject, [&] {
        const std::string url = std::format("{}/api/models/{}/revision/{}", m_settings.endpoint, m_name, revision);
        const auto sink = [&](int64_t /*offset*/, std::string_view bytes) {
            if ((text += bytes).size() > largestListingBytes) throw TransferError("it is longer than 16 MiB");
        };
        const HttpReply reply =
            patiently(subject, [&] { return m_http->get(url, 0, sink, [&] { m_progress(subject, 0, 0); }); });
        if (reply.status != 200) refuse(reply, subject);
    });
    nlohmann::json listing = parseJson(text, std::format("The {} of '{}'", subject, m_name));
    std::vector<std::string> names;
    if (!listing.is_object()) return names;
    for (nlohmann::json& entry : listing["siblings"]) {
        if (entry.is_object() && entry["rfilename"].is_string()) names.push_back(entry["rfilename"]);
    }
    return names;
}

std::optional<std::string> HubRepository::peek(const std::string& file,
                                               const std::function<bool(std::string_view)>& isEnough) {
    struct Enough {};
    std::optional<std::string> start;
    reach(file, [&] {
        const std::optional<RemoteFile> remote = ask(file, 0);
        if (!remote) return;
        start.emplace();
        size_t shown = 0;
        const auto sink = [&](int64_t /*offset*/, std::string_view bytes) {
            if (start->append(bytes).size() < 2 * shown) return;
            shown = start->size();
            if (isEnough(*start)) throw Enough();
        };
        try {
            const HttpReply reply =
                patiently(file, [&] { return m_http->get(remote->url, 0, sink, [&] { m_progress(file, 0, 0); }); });
            if (reply.status != 200) refuse(reply, file);
        } catch (const Enough&) {
            return;
        }
    });
    return start;
}

}  // namespace kvscope
