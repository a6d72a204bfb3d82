#pragma once

#include <chrono>

#include "engine/hub/http_client.h"

namespace kvscope {

class RateLimited : public TransferError {
public:
    using TransferError::TransferError;
};

// Repeats a request that the hub answers with HTTP 429, once the wait that it names is over. `tick` is called
// meanwhile with the length of that wait. Throws RateLimited if the wait is long, or the limit does not lift.
HttpReply pastRateLimit(const std::function<HttpReply()>& request,
                        const std::function<void(std::chrono::seconds)>& tick);

}  // namespace kvscope
