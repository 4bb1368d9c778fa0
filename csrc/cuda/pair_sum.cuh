// A batch of kernel sums on the device, and the ways of taking them.
#pragma once

#include "cuda/points.cuh"
#include "math/pair_kernel.h"

namespace fastcal::cuda {

// On the device, as the user gave them or as medians. A stride of 0 gives all sets the same one.
struct Bandwidths {
  const double* values;
  int64_t stride;
  double stretch;

  FASTCAL_DEVICE double of(int64_t set) const { return values[set * stride] / stretch; }
};

template <class T>
struct PairSum {
  Points<T> points, residuals;  // both are 0 in rows that do not count
  Kernel kernel;
  Bandwidths bandwidths;
  PerPoint wanted;
  PairTotals* totals;  // [batch]; the squares hold only for kSmoothed
  double* per_point;   // as the points, or null for kNothing

  FASTCAL_DEVICE PairKernel<T> kernel_of(int64_t set) const {
    return PairKernel<T>::make(kernel, bandwidths.of(set), wanted);
  }
};

// Visits every pair and subtracts coordinates, which is right at any bandwidth.
template <class T>
void sum_by_differences(const Launcher&, const PairSum<T>&);

// Whether the host can see no reason against sum_by_products.
bool may_use_products(const Launcher&, const PairSum<float>&);

// One RBF sum on tensor cores, with its median if `median` is not null. Only the device knows if
// the bandwidth is wide enough for that. It sets `is_done` if so, and otherwise writes no result.
void sum_by_products(const Launcher&, const PairSum<float>&, double* median, bool* is_done);

}  // namespace fastcal::cuda
