#pragma once

#include "engine/cache/kv_cache.h"
#include "engine/records/records.h"

namespace kvscope {

// Fills in what the cache's pages hold for a tensor whose place and `originals` are set. `layer` is the cache's own.
void readStoredCodes(const KvCache& cache, int layer, Sequence sequence, HeadTensor& tensor);

}  // namespace kvscope
