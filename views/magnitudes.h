#pragma once

#include <array>

#include "views/figure.h"
#include "views/run_snapshot.h"

namespace kvscope {

// A histogram over the whole log scale of kernels/tallies.h, so that heads add up.
class Magnitudes {
public:
    // Passes over null.
    void add(const Histogram* histogram);

    bool empty() const { return m_total == 0; }
    double percentIn(int bin) const { return 100 * m_counts[bin] / m_total; }

    // The bin in which a share of the magnitudes is reached. Zeros, which have no place on a log axis, do not count.
    int quantileBin(double share) const;
    bool onlyZeros() const { return m_counts[0] == m_total; }

private:
    std::array<double, magnitudeBins> m_counts{};
    double m_total = 0;
};

// The lower edge of a bin; a half more gives its middle.
double magnitudeOfBin(double bin);
int binOfMagnitude(double magnitude);

bool hasScales(const RunSnapshot& run, int lane, Side side);

// A head's scales or, for a plain cast, which has none, the values that it is given. Null if not measured,
// or if the lane quantized nothing; empty in a layer without scales where other layers have them.
const Histogram* scalesOrValues(const RunSnapshot& run, int lane, int layer, int head, Side side);

}  // namespace kvscope
