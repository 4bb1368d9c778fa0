#pragma once

#include "backend.h"
#include "math/pair_kernel.h"

namespace fastcal::cpu {

// As kernel_sums, with a choice of what `smoothed` gets, and medians if `bandwidths` is null.
// `labels` promise that the values are the residuals of whole rows, which allows a quicker sum.
void sum_batch(const Context&, const KernelSumProblem&, PerPoint wanted,
               const int64_t* labels = nullptr);

}  // namespace fastcal::cpu
