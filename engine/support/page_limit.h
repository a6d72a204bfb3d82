#pragma once

namespace kvscope {

// Whether a run or a format sets the size.
constexpr int largestPageTokens = 4096;

}  // namespace kvscope
