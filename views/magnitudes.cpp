#include "views/magnitudes.h"

namespace kvscope {

void Magnitudes::add(const Histogram* histogram) {
    if (histogram == nullptr) return;
    int bin = histogram->firstBin;
    for (const uint64_t count : histogram->counts) {
        m_counts[bin++] += static_cast<double>(count);
        m_total += static_cast<double>(count);
    }
}

int Magnitudes::quantileBin(double share) const {
    const double wanted = share * (m_total - m_counts[0]);
    double reached = 0;
    for (int bin = 1; bin < magnitudeBins; ++bin) {
        reached += m_counts[bin];
        if (reached > 0 && reached >= wanted) return bin;
    }
    return 0;
}

double magnitudeOfBin(double bin) {
    return std::exp2(lowestBinExponent + bin / binsPerOctave);
}

int binOfMagnitude(double magnitude) {
    return magnitudeBin(static_cast<float>(magnitude));
}

bool hasScales(const RunSnapshot& run, int lane, Side side) {
    return run.start.lanes[lane].sides[side].scaled;
}

const Histogram* scalesOrValues(const RunSnapshot& run, int lane, int layer, int head, Side side) {
    if (run.lanes[lane].quantizedNothing()) return nullptr;
    if (hasScales(run, lane, side)) {
        const HeadStats* stats = run.head(lane, layer, head);
        return stats != nullptr ? &stats->sides[side].scales : nullptr;
    }
    const ValueStats* values = run.values(layer, head, side);
    return values != nullptr ? &values->magnitudes : nullptr;
}

}  // namespace kvscope
