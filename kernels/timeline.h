#pragma once

#include <string>
#include <vector>

// What a back end can tell of its own speed.
namespace kvscope {

// On a CPU, a whole section counts as one kernel.
struct TimedKernel {
    static constexpr int noSection = -1;

    std::string name;
    int section = noSection;
    double startNanoseconds = 0;  // since the back end was opened
    double nanoseconds = 0;
};

struct Timeline {
    // The sum of each section's kernels, in order; NaN for one whose time could not be had.
    std::vector<double> sectionNanoseconds;
    std::vector<TimedKernel> kernels;
    size_t droppedRecords = 0;
};

// A clock is zero if the device does not tell it.
struct DeviceState {
    int clockMhz = 0;
    int memoryClockMhz = 0;
    std::vector<std::string> throttledBy;
};

}  // namespace kvscope
