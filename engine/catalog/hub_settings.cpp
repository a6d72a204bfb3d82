#include "engine/catalog/hub_settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "engine/support/files.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

namespace fs = std::filesystem;

constexpr long leastPatienceSeconds = 30;
constexpr long mostPatienceSeconds = 3600;
constexpr size_t largestTokenBytes = 1 << 16;

// The first of the variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names, const std::string& fallback = {}) {
    for (const char* name : names) {
        const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets variables meanwhile
        if (value != nullptr && *value != '\0') return value;
    }
    return fallback;
}

bool isSwitchedOn(std::initializer_list<const char*> names) {
    const std::string value = lowerCase(variable(names));
    return value == "1" || value == "on" || value == "yes" || value == "true";
}

long secondsIn(const char* name) {
    return std::clamp(std::strtol(variable({name}).c_str(), nullptr, 10), leastPatienceSeconds, mostPatienceSeconds);
}

fs::path homeFolder() {
    const std::string home = variable({"HOME"});
    if (!home.empty()) return home;
    const passwd* user = getpwuid(getuid());  // NOLINT(concurrency-mt-unsafe): its only caller
    return user != nullptr ? user->pw_dir : "/";
}

}  // namespace

fs::path expandHome(const std::string& path) {
    return path.starts_with("~/") ? homeFolder() / path.substr(2) : fs::path(path);
}

std::string withoutHome(const std::string& path) {
    const fs::path whole = fs::absolute(expandHome(path)).lexically_normal();
    const fs::path inside = whole.lexically_relative(homeFolder());
    return inside.empty() || *inside.begin() == ".." ? whole : "~" / inside;
}

HubSettings readHubSettings() {
    const fs::path caches = expandHome(variable({"XDG_CACHE_HOME"}, "~/.cache"));
    const fs::path home = expandHome(variable({"HF_HOME"}, caches / "huggingface"));
    std::string endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co");
    while (endpoint.ends_with('/')) endpoint.pop_back();
    return {.cache = expandHome(variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub")),
            .endpoint = endpoint,
            .tokenFile = expandHome(variable({"HF_TOKEN_PATH"}, home / "token")),
            .certificateFile = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
            .certificateFolder = variable({"SSL_CERT_DIR"}),
            .patienceSeconds = std::max(secondsIn("HF_HUB_ETAG_TIMEOUT"), secondsIn("HF_HUB_DOWNLOAD_TIMEOUT")),
            .offline = isSwitchedOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})};
}

std::string readHubToken(const HubSettings& settings) {
    if (isSwitchedOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
    std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
    std::error_code unreadable;
    if (token.empty() && fs::is_regular_file(settings.tokenFile, unreadable)) {
        token = readTextFile(settings.tokenFile, largestTokenBytes);
    }
    std::erase_if(token, [](unsigned char letter) { return letter <= ' '; });
    return token;
}

}  // namespace kvscope
