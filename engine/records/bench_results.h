#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

namespace kvscope {

struct BenchRow {
    std::string kernel;
    std::string format;
    std::array<int, 3> heads{};  // query heads, KV heads, head size
    int batch = 0;
    int ctx = 0;
    int samples = 0;
    double microseconds = 0;  // the median, over the samples, of the sum of a call's kernels
    double spread = 0;        // their interquartile range, as a share of the median
    double bytes = 0;
    double operations = 0;
    double ceilingMicroseconds = 0;         // the median time to only read as many bytes
    double relativeError = 0;               // of attention, against f64 on the dequantized cache; NaN for store
    std::map<std::string, double> parts{};  // median microseconds of a call's kernels, by name
};

struct BenchResults {
    std::string device;
    std::string timer;
    std::string compute;
    int pageTokens = 0;
    std::vector<std::string> notes;
    std::vector<BenchRow> rows;
};

}  // namespace kvscope
