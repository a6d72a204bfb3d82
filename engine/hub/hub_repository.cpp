#include "engine/hub/hub_repository.h"

#include <charconv>
#include <format>

#include "engine/hub/blob_file.h"
#include "engine/hub/rate_limit.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

namespace fs = std::filesystem;

constexpr long briefAskSeconds = 2;
constexpr int mostFruitlessAttempts = 2;

std::string etagOf(const HttpReply& reply) {
    std::string etag = reply.header(reply.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag");
    if (etag.starts_with("W/")) etag.erase(0, 2);
    std::erase(etag, '"');
    return etag;
}

int64_t sizeOf(const HttpReply& reply) {
    const std::string text = reply.header(reply.headers.contains("x-linked-size") ? "x-linked-size" : "content-length");
    int64_t size = -1;
    std::from_chars(text.data(), text.data() + text.size(), size);
    return size;
}

}  // namespace

HubRepository::HubRepository(std::string name, DownloadProgress progress)
    : m_name(std::move(name)),
      m_progress(std::move(progress)),
      m_settings(readHubSettings()),
      m_cache(m_settings.cache, m_name) {}

bool HubRepository::fetch(const std::string& file) {
    return fetchWithin(file, 0);
}

void HubRepository::fetchOptional(const std::string& file) {
    if (m_settings.offline || m_hubFailed || m_cache.knowsAbsent(file)) return;
    try {
        if (!fetchWithin(file, m_hubAnswered ? 0 : briefAskSeconds)) m_cache.noteAbsent(file);
    } catch (const InputError&) {
        if (m_hubAnswered) throw;
        m_hubFailed = true;
    } catch (const TransferError&) {
        if (m_hubAnswered) throw;
        m_hubFailed = true;
    }
}

bool HubRepository::fetchWithin(const std::string& file, long askSeconds) {
    std::optional<RemoteFile> remote;
    if (m_cache.has(file)) return true;
    reach(file, [&] {
        remote = ask(file, askSeconds);
        if (remote) store(*remote);
    });
    return remote.has_value();
}

void HubRepository::reach(const std::string& file, const std::function<void()>& requests) {
    if (m_settings.offline) {
        throw InputError(
            "'{}' is not a folder, the hub cache {} lacks its {}, and HF_HUB_OFFLINE forbids a download. Check the "
            "name, or unset HF_HUB_OFFLINE.",
            m_name, m_settings.cache.string(), file);
    }
    try {
        if (!m_http) m_http = std::make_unique<HttpClient>(m_settings);
        requests();
        m_hubAnswered = true;
    } catch (const fs::filesystem_error& error) {
        throw InputError("Cannot use the hub cache at {}: {}. Set HF_HOME to a folder with room that you can write to.",
                         error.path1().string(), error.code().message());
    } catch (const TransferError& error) {
        throw TransferError(std::format(
            "Cannot download {} of '{}' from {}: {}. Check the connection and run again, which resumes; or name a "
            "model's folder.",
            file, m_name, m_settings.endpoint, error.what()));
    }
}

std::optional<HubRepository::RemoteFile> HubRepository::ask(const std::string& file, long limitSeconds) {
    std::string escaped;
    for (const fs::path& part : fs::path(file)) escaped += '/' + HttpClient::escape(part);
    std::string url;
    const auto askAt = [&](const std::string& revision) {
        url = std::format("{}/{}/resolve/{}{}", m_settings.endpoint, m_name, revision, escaped);
        const auto request = [&] { return m_http->head(url, limitSeconds, [&] { m_progress(file, 0, 0); }); };
        return limitSeconds > 0 ? request() : patiently(file, request);
    };
    // Some mirrors serve only the branch, so the commit is named only once the branch has left it.
    HttpReply reply = askAt("main");
    std::string commit = reply.header("x-repo-commit");
    if (!m_cache.commit().empty() && !commit.empty() && commit != m_cache.commit()) {
        commit = m_cache.commit();
        reply = askAt(commit);
    }

    const std::string cause = reply.header("x-error-code");
    const bool modelExists = cause == "EntryNotFound" || (cause.empty() && !m_cache.commit().empty());
    if (reply.status == 404 && modelExists) return {};
    if (reply.status != 200) refuse(reply, file);
    RemoteFile remote{.name = file, .url = url, .commit = commit, .etag = etagOf(reply), .size = sizeOf(reply)};
    if (!isCommit(remote.commit) || !isBlobName(remote.etag)) {
        throw TransferError("the reply has no valid X-Repo-Commit and ETag, so this is not a hub (see HF_ENDPOINT)");
    }
    return remote;
}

HttpReply HubRepository::patiently(const std::string& file, const std::function<HttpReply()>& request) const {
    return pastRateLimit(request, [&](std::chrono::seconds wait) {
        m_progress(std::format("{} after a wait of {} s for the hub's rate limit", file, wait.count()), 0, 0);
    });
}

void HubRepository::refuse(const HttpReply& reply, const std::string& file) const {
    const std::string cause = reply.header("x-error-code");
    const std::string_view tokenAdvice = m_http->hasToken() ? "check that your token (HF_TOKEN) is valid and has access"
                                                            : "set HF_TOKEN to a token that has access";
    if (cause == "GatedRepo") {
        throw InputError("'{}' is a gated model. Accept its terms at {}/{}, and {}.", m_name, m_settings.endpoint,
                         m_name, tokenAdvice);
    }
    if (cause == "RevisionNotFound" && !m_cache.commit().empty()) {
        throw InputError(
            "The hub no longer has the commit of '{}' that the cache holds a part of. Delete {} to start "
            "afresh.",
            m_name, m_cache.folder().string());
    }
    if (reply.status == 401 || reply.status == 403 || reply.status == 404) {
        throw InputError(
            "'{}' is not a folder, and {} does not give its {} (HTTP {}). Check the name; if the model is private or "
            "gated, {}.",
            m_name, m_settings.endpoint, file, reply.status, tokenAdvice);
    }
    throw TransferError(std::format("the server answered HTTP {}", reply.status));
}

bool HubRepository::isIntact(const RemoteFile& remote, const fs::path& path) const {
    if (!fs::exists(path)) return false;
    const auto size = static_cast<int64_t>(fs::file_size(path));
    return (remote.size < 0 || size == remote.size) &&
           matchesEtag(path, remote.etag, [&] { m_progress(remote.name, size, size); });
}

void HubRepository::store(const RemoteFile& remote) {
    m_cache.prepareForBlobs();
    const fs::path blob = m_cache.blob(remote.etag);
    const fs::path partialPath = blob.string() + ".incomplete";
    const BlobFile lock(m_cache.lock(remote.etag));
    lock.lock([&] {
        std::error_code absent;
        const auto size = static_cast<int64_t>(fs::file_size(partialPath, absent));
        m_progress(remote.name, absent ? 0 : size, remote.size);
    });

    for (bool intact = isIntact(remote, blob); !intact;) {
        BlobFile partial(partialPath);
        const bool resumes = partial.size() > 0;
        download(remote, partial);
        intact = isIntact(remote, partialPath);
        if (intact) {
            partial.flush();
            fs::rename(partialPath, blob);
        } else {
            fs::remove(partialPath);
            // What an earlier run left may have been the damaged part, so that case gets a second try.
            if (!resumes) throw TransferError("its size or hash is not what the hub announced, so it was discarded");
        }
    }
    m_cache.link(remote.commit, remote.name, remote.etag);
}

void HubRepository::download(const RemoteFile& remote, BlobFile& partial) {
    if (remote.size < 0) partial.writeAt(0, {});
    const auto neededBytes = static_cast<double>(remote.size - partial.size());
    const auto freeBytes = static_cast<double>(fs::space(m_cache.folder()).available);
    if (neededBytes > freeBytes) {
        throw InputError("{} of '{}' needs {}, but {} has {} free. Make room, or set HF_HOME to another disk.",
                         remote.name, m_name, formatBytes(neededBytes), m_settings.cache.string(),
                         formatBytes(freeBytes));
    }
    const auto sink = [&](int64_t offset, std::string_view bytes) {
        if (remote.size >= 0 && offset + std::ssize(bytes) > remote.size) {
            throw TransferError("its size is larger than the hub announced");
        }
        partial.writeAt(offset, bytes);
    };
    const auto tick = [&] { m_progress(remote.name, partial.size(), remote.size); };

    // A broken connection is taken up again for as long as that gets further.
    int64_t furthest = partial.size();
    for (int fruitless = 0; remote.size < 0 || partial.size() < remote.size;) {
        try {
            const HttpReply reply =
                patiently(remote.name, [&] { return m_http->get(remote.url, partial.size(), sink, tick); });
            if (reply.status != 200 && reply.status != 206) refuse(reply, remote.name);
            return;
        } catch (const RateLimited&) {
            throw;
        } catch (const TransferError&) {
            fruitless = partial.size() > furthest ? 0 : fruitless + 1;
            furthest = std::max(furthest, partial.size());
            if (fruitless == mostFruitlessAttempts) throw;
        }
    }
}

}  // namespace kvscope
