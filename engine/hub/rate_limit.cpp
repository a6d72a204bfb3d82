#include "engine/hub/rate_limit.h"

#include <charconv>
#include <format>
#include <thread>

#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr long tooManyRequests = 429;
constexpr int mostWaits = 3;
// The hub counts requests over five minutes.
constexpr std::chrono::seconds longestWait{300};
constexpr std::chrono::seconds unnamedWait{2};
constexpr std::chrono::milliseconds waitPollInterval{100};

// From the hub's own header, as in `RateLimit: "resolvers";r=0;t=55`, or else from a mirror's Retry-After.
std::chrono::seconds waitNamedBy(const HttpReply& reply) {
    std::string limit = reply.header("ratelimit");
    std::erase(limit, ' ');
    constexpr std::string_view reset = ";t=";
    const size_t at = limit.find(reset);
    const std::string number = at == std::string::npos ? reply.header("retry-after") : limit.substr(at + reset.size());
    auto seconds = static_cast<uint32_t>(unnamedWait.count());
    std::from_chars(number.data(), number.data() + number.size(), seconds);
    return std::chrono::seconds(seconds);
}

}  // namespace

HttpReply pastRateLimit(const std::function<HttpReply()>& request,
                        const std::function<void(std::chrono::seconds)>& tick) {
    for (int waits = 0;; ++waits) {
        HttpReply reply = request();
        if (reply.status != tooManyRequests) return reply;
        const std::chrono::seconds wait = waitNamedBy(reply);
        if (waits == mostWaits || wait > longestWait) {
            throw RateLimited(
                std::format("its rate limit is reached (HTTP 429), and it asks for a wait of {}; a token "
                            "in HF_TOKEN has a higher limit",
                            formatDuration(static_cast<double>(wait.count()))));
        }
        // A second more, in case the header's are rounded down.
        const auto end = std::chrono::steady_clock::now() + wait + (wait.count() > 0 ? std::chrono::seconds(1) : wait);
        for (; std::chrono::steady_clock::now() < end; std::this_thread::sleep_for(waitPollInterval)) tick(wait);
    }
}

}  // namespace kvscope
