#pragma once

#include <functional>
#include <vector>

#include "kernels/cpu/host_memory.h"

namespace kvscope::cpu {

// Memory that one thread reuses from task to task.
class Scratch {
public:
    // Uninitialized, aligned to a cache line, and valid until the task ends.
    template <typename T>
    T* take(size_t count) {
        return reinterpret_cast<T*>(takeBytes(count * sizeof(T)));
    }

    void releaseAll() { m_taken = 0; }

private:
    struct Piece {
        Buffer memory;
        size_t bytes = 0;
    };

    std::byte* takeBytes(size_t bytes);

    std::vector<Piece> m_pieces;
    size_t m_taken = 0;
};

struct alignas(cacheLineBytes) Worker {
    int index = 0;
    Scratch scratch;
};

// The threads of a back end. A task goes to whichever thread is free, so its result must not depend on the thread.
class Workers {
public:
    // With `threads` 0, one for each core that the process may use and has the quota for, unless OMP_NUM_THREADS says
    // otherwise.
    explicit Workers(int threads);

    int count() const { return static_cast<int>(m_workers.size()); }

    // Rethrows what a task threw. `values` is about how many the tasks touch together: few are not worth waking
    // threads.
    void run(int tasks, size_t values, const std::function<void(int task, Worker&)>& work);

    // Cuts [0, rows) into runs, for work that costs the same in each row.
    void runRows(int rows, size_t valuesPerRow, const std::function<void(int first, int end, Scratch&)>& work);

private:
    std::vector<Worker> m_workers;
};

}  // namespace kvscope::cpu
