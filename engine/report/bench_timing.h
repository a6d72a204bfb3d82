#pragma once

#include "engine/records/bench_results.h"
#include "engine/records/records.h"

namespace kvscope {

// A row as one call, for the kernel metrics that a comparison uses too.
inline KernelTime timeOf(const BenchRow& row) {
    return {.kernel = row.kernel,
            .calls = 1,
            .nanoseconds = 1000 * row.microseconds,
            .bytes = row.bytes,
            .operations = row.operations,
            .ceilingNanoseconds = 1000 * row.ceilingMicroseconds};
}

}  // namespace kvscope
