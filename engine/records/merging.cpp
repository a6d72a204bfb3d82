#include "engine/records/merging.h"

#include <algorithm>

namespace kvscope {
namespace {

template <typename T>
void growTo(std::vector<T>& list, size_t size) {
    list.resize(std::max(list.size(), size));
}

}  // namespace

void merge(ErrorSums& total, const ErrorSums& more) {
    total.signal += more.signal;
    total.noise += more.noise;
}

void merge(Histogram& total, const Histogram& more) {
    if (more.counts.empty()) return;
    if (total.counts.empty()) total.firstBin = more.firstBin;
    if (more.firstBin < total.firstBin) {
        total.counts.insert(total.counts.begin(), total.firstBin - more.firstBin, 0);
        total.firstBin = more.firstBin;
    }
    const size_t offset = more.firstBin - total.firstBin;
    growTo(total.counts, offset + more.counts.size());
    for (size_t bin = 0; bin < more.counts.size(); ++bin) total.counts[offset + bin] += more.counts[bin];
}

void merge(std::vector<Fold>& total, const std::vector<Fold>& more) {
    growTo(total, more.size());
    for (size_t bin = 0; bin < more.size(); ++bin) total[bin].merge(more[bin]);
}

void merge(ValueStats& total, const ValueStats& more) {
    merge(total.magnitudes, more.magnitudes);
    merge(total.tokenPeaks.edit(), more.tokenPeaks);
    growTo(total.channelPeaks, more.channelPeaks.size());
    for (size_t channel = 0; channel < more.channelPeaks.size(); ++channel) {
        total.channelPeaks[channel] = greater(total.channelPeaks[channel], more.channelPeaks[channel]);
    }
}

void merge(HeadStats& total, const HeadStats& more) {
    addCounts(total, more);
    for (const Side side : {Keys, Values}) {
        merge(total.sides[side].scales, more.sides[side].scales);
        merge(total.sides[side].scalesByPosition.edit(), more.sides[side].scalesByPosition);
    }
}

void merge(KernelTime& total, const KernelTime& more) {
    total.calls += more.calls;
    total.nanoseconds += more.nanoseconds;
    total.bytes += more.bytes;
    total.operations += more.operations;
    total.ceilingNanoseconds += more.ceilingNanoseconds;
}

void addCounts(HeadStats& total, const HeadStats& more) {
    merge(total.attentionError, more.attentionError);
    for (const Side side : {Keys, Values}) {
        SideStats& sums = total.sides[side];
        const SideStats& added = more.sides[side];
        sums.values += added.values;
        sums.saturated += added.saturated;
        sums.flushed += added.flushed;
        sums.nonFinite += added.nonFinite;
        for (size_t word = 0; word < sums.codesUsed.size(); ++word) sums.codesUsed[word] |= added.codesUsed[word];
        merge(sums.error, added.error);
    }
}

}  // namespace kvscope
