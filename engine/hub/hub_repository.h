#pragma once

#include <optional>
#include <vector>

#include "engine/catalog/hub_cache.h"
#include "engine/hub/http_client.h"
#include "engine/hub/model_source.h"

namespace kvscope {

class BlobFile;

// A model on the hub, seen through the cache. All its files come from one commit: the one in the cache, or else the
// newest. The caller makes sure that a file's name stays within the repository.
class HubRepository {
public:
    HubRepository(std::string name, DownloadProgress progress);

    std::filesystem::path snapshot() const { return m_cache.snapshot(); }
    bool isCached(const std::string& file) const { return m_cache.has(file); }

    // Brings the file into the snapshot. False if the model has no such file.
    bool fetch(const std::string& file);
    // For a file that the model may lack. A model that was in the cache goes on without it if the hub is out of reach.
    void fetchOptional(const std::string& file);

    // As the server names them.
    std::vector<std::string> files();
    // The file's beginning, read until `isEnough`, and not cached. None if the model has no such file.
    std::optional<std::string> peek(const std::string& file, const std::function<bool(std::string_view)>& isEnough);

private:
    struct RemoteFile {
        std::string name;
        std::string url;
        std::string commit;
        std::string etag;
        int64_t size = 0;  // -1 if the server does not say
    };

    bool fetchWithin(const std::string& file, long askSeconds);
    void reach(const std::string& file, const std::function<void()>& requests);
    std::optional<RemoteFile> ask(const std::string& file, long limitSeconds);
    HttpReply patiently(const std::string& file, const std::function<HttpReply()>& request) const;
    void store(const RemoteFile& remote);
    void download(const RemoteFile& remote, BlobFile& partial);
    bool isIntact(const RemoteFile& remote, const std::filesystem::path& path) const;
    [[noreturn]] void refuse(const HttpReply& reply, const std::string& file) const;

    std::string m_name;
    DownloadProgress m_progress;
    HubSettings m_settings;
    HubCache m_cache;
    std::unique_ptr<HttpClient> m_http;  // made at the first request
    bool m_hubAnswered = false;
    bool m_hubFailed = false;
};

}  // namespace kvscope
