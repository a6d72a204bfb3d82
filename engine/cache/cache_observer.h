#pragma once

#include "kernels/backend.h"

namespace kvscope {

// The least that some kernels must do, against which their measured time is set.
struct KernelCost {
    double bytes = 0;     // of attention, only those of the cache
    double rawBytes = 0;  // those among them that hold unquantized tokens
    double operations = 0;
};

enum class Phase : uint8_t { Store, Attend };

// Lets a job time and inspect a cache's work.
class CacheObserver {
public:
    virtual ~CacheObserver() = default;

    // Around kernels that an engine would run. These never nest.
    virtual void begin(Phase /*phase*/) {}
    virtual void end(Phase /*phase*/, const KernelCost& /*cost*/) {}
    // Tokens have become codes for the first time. `originals` is what the quantizer was given.
    virtual void stored(const CacheView& /*cache*/, const TokenRows& /*originals*/, int /*firstPosition*/) {}
};

}  // namespace kvscope
