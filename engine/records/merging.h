#pragma once

#include "engine/records/records.h"

// How statistics add up, over a run's records or over heads. An empty total takes the shape of what is added.
namespace kvscope {

void merge(ErrorSums& total, const ErrorSums& more);
void merge(Histogram& total, const Histogram& more);
void merge(std::vector<Fold>& total, const std::vector<Fold>& more);
void merge(ValueStats& total, const ValueStats& more);
void merge(HeadStats& total, const HeadStats& more);
void merge(KernelTime& total, const KernelTime& more);

// All but the scales, which is enough for every HeadMetric.
void addCounts(HeadStats& total, const HeadStats& more);

}  // namespace kvscope
