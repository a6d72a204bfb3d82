#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>

#include "engine/catalog/hub_settings.h"

namespace kvscope {

// The server was not reached, or the connection broke.
class TransferError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

struct HttpReply {
    long status = 0;
    std::map<std::string, std::string> headers;  // by lower-case name

    std::string header(const std::string& name) const;  // empty if absent
};

// Requests to the hub. They follow redirects, and carry the token only to the scheme, host and port they start at.
// `tick` is called while a request waits or runs. What a callback throws ends the request and reaches the caller.
class HttpClient {
public:
    using Tick = std::function<void()>;
    // `offset` is the position of the bytes in the file: it starts at 0 if the server cannot resume.
    using Sink = std::function<void(int64_t offset, std::string_view bytes)>;

    explicit HttpClient(const HubSettings& settings);
    HttpClient(const HttpClient&) = delete;
    HttpClient& operator=(const HttpClient&) = delete;
    ~HttpClient();

    bool hasToken() const;
    static std::string escape(const std::string& name);

    // Ends at the first reply that describes a large file (X-Linked-Size), which counts as a success, or else at the
    // last. The hub's own X- headers are kept through redirects. `limitSeconds` is 0 for no limit.
    HttpReply head(const std::string& url, long limitSeconds, const Tick& tick);
    // Only the body of a success goes to `sink`.
    HttpReply get(const std::string& url, int64_t firstByte, const Sink& sink, const Tick& tick);

private:
    struct Connection;
    std::unique_ptr<Connection> m_connection;
};

}  // namespace kvscope
