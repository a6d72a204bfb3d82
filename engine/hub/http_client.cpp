#include "engine/hub/http_client.h"

#include <curl/curl.h>

#include <array>
#include <exception>

#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr long mostRedirects = 10;
constexpr long connectSeconds = 15;
constexpr long receiveBufferBytes = 512L << 10;

std::string trimmed(std::string_view text) {
    constexpr std::string_view blanks = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    return std::string(text.substr(0, text.find_last_not_of(blanks) + 1));
}

// One request, as libcurl's callbacks see it.
struct Exchange {
    CURL* handle = nullptr;
    const HttpClient::Tick& tick;
    const HttpClient::Sink* sink = nullptr;  // null for HEAD
    int64_t firstByte = 0;
    int64_t receivedBytes = 0;
    HttpReply reply{};
    bool endedEarly = false;
    std::exception_ptr failure{};

    bool takeHeader(std::string_view line) {
        curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &reply.status);
        if (line.starts_with("HTTP/")) {
            std::erase_if(reply.headers, [](const auto& header) { return !header.first.starts_with("x-"); });
        } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
            reply.headers.emplace(lowerCase(line.substr(0, colon)), trimmed(line.substr(colon + 1)));
        } else if (sink == nullptr && reply.status / 100 == 3 && reply.headers.contains("x-linked-size")) {
            reply.status = 200;
            endedEarly = true;
        }
        return !endedEarly;
    }

    bool takeBody(std::string_view bytes) {
        endedEarly = reply.status != 200 && reply.status != 206;
        if (endedEarly) return false;
        (*sink)((reply.status == 206 ? firstByte : 0) + receivedBytes, bytes);
        receivedBytes += std::ssize(bytes);
        return true;
    }

    // Exceptions must not unwind through libcurl.
    template <typename Step>
    bool guarded(const Step& step) noexcept {
        try {
            return step();
        } catch (...) {
            failure = std::current_exception();
            return false;
        }
    }
};

template <bool (Exchange::*Take)(std::string_view)>
size_t onBytes(char* data, size_t /*one*/, size_t size, void* context) {
    auto& exchange = *static_cast<Exchange*>(context);
    return exchange.guarded([&] { return (exchange.*Take)({data, size}); }) ? size : 0;
}

int onProgress(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    auto& exchange = *static_cast<Exchange*>(context);
    const bool goOn = exchange.guarded([&] {
        exchange.tick();
        return true;
    });
    return goOn ? 0 : 1;
}

}  // namespace

std::string HttpReply::header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
}

struct HttpClient::Connection {
    std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> authorization{nullptr, curl_slist_free_all};
    std::array<char, CURL_ERROR_SIZE> reason{};
    std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle{curl_easy_init(), curl_easy_cleanup};

    template <typename Value>
    void set(CURLoption option, Value value) const {
        const CURLcode result = curl_easy_setopt(handle.get(), option, value);
        if (result != CURLE_OK) throw TransferError(curl_easy_strerror(result));
    }

    HttpReply perform(const std::string& url, long limitSeconds, Exchange exchange) {
        const std::string range = std::to_string(exchange.firstByte) + "-";
        set(CURLOPT_URL, url.c_str());
        set(exchange.sink == nullptr ? CURLOPT_NOBODY : CURLOPT_HTTPGET, 1L);
        set(CURLOPT_RANGE, exchange.firstByte > 0 ? range.c_str() : nullptr);
        set(CURLOPT_TIMEOUT, limitSeconds);
        for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) {
            set(option, &exchange);
        }
        set(CURLOPT_NOPROGRESS, 0L);
        const CURLcode result = curl_easy_perform(handle.get());
        set(CURLOPT_NOPROGRESS, 1L);  // closing the connection would report progress to an exchange that is gone
        if (exchange.failure) std::rethrow_exception(exchange.failure);
        if (result == CURLE_OK || exchange.endedEarly) return std::move(exchange.reply);
        throw TransferError(reason.front() != '\0' ? reason.data() : curl_easy_strerror(result));
    }
};

HttpClient::HttpClient(const HubSettings& settings) : m_connection(std::make_unique<Connection>()) {
    Connection& curl = *m_connection;
    // libcurl drops this header when a redirect changes the scheme, host or port.
    if (const std::string token = readHubToken(settings); !token.empty()) {
        curl.authorization.reset(curl_slist_append(nullptr, ("Authorization: Bearer " + token).c_str()));
    }
    curl.set(CURLOPT_HTTPHEADER, curl.authorization.get());
    curl.set(CURLOPT_USERAGENT, "kvscope/" KVSCOPE_VERSION);
    curl.set(CURLOPT_PROTOCOLS_STR, "http,https");
    curl.set(CURLOPT_DEFAULT_PROTOCOL, "https");
    curl.set(CURLOPT_FOLLOWLOCATION, 1L);
    curl.set(CURLOPT_MAXREDIRS, mostRedirects);
    curl.set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl.set(CURLOPT_NOSIGNAL, 1L);
    curl.set(CURLOPT_CONNECTTIMEOUT, connectSeconds);
    curl.set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl.set(CURLOPT_LOW_SPEED_TIME, settings.patienceSeconds);
    curl.set(CURLOPT_BUFFERSIZE, receiveBufferBytes);
    if (!settings.certificateFile.empty()) curl.set(CURLOPT_CAINFO, settings.certificateFile.c_str());
    if (!settings.certificateFolder.empty()) curl.set(CURLOPT_CAPATH, settings.certificateFolder.c_str());
    curl.set(CURLOPT_ERRORBUFFER, curl.reason.data());
    curl.set(CURLOPT_HEADERFUNCTION, &onBytes<&Exchange::takeHeader>);
    curl.set(CURLOPT_WRITEFUNCTION, &onBytes<&Exchange::takeBody>);
    curl.set(CURLOPT_XFERINFOFUNCTION, &onProgress);
}

HttpClient::~HttpClient() = default;

bool HttpClient::hasToken() const {
    return m_connection->authorization != nullptr;
}

std::string HttpClient::escape(const std::string& name) {
    const std::unique_ptr<char, decltype(&curl_free)> escaped(curl_easy_escape(nullptr, name.c_str(), 0), curl_free);
    if (!escaped) throw std::bad_alloc();
    return escaped.get();
}

HttpReply HttpClient::head(const std::string& url, long limitSeconds, const Tick& tick) {
    return m_connection->perform(url, limitSeconds, {.handle = m_connection->handle.get(), .tick = tick});
}

HttpReply HttpClient::get(const std::string& url, int64_t firstByte, const Sink& sink, const Tick& tick) {
    return m_connection->perform(
        url, 0, {.handle = m_connection->handle.get(), .tick = tick, .sink = &sink, .firstByte = firstByte});
}

}  // namespace kvscope
