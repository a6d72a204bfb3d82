#pragma once

#include "engine/cache/kv_cache.h"

namespace kvscope {

// Whether both caches give attention the model's own K, V and Q in every layer, from the start of the sequence to the
// end of this feed, as do those that read a prompt unquantized. The two lanes then compute the same rows.
bool readAlikeThrough(const Feed& feed, const KvCache& lane, const KvCache& reference);

}  // namespace kvscope
