#pragma once

#include <cstdint>
#include <optional>

#include "cpu/progress.h"

namespace fastcal::cpu {

// An RBF sum whose values are the residuals e_label - point.
struct LabelledSum {
  const float* points;  // [count, dim], finite
  const int64_t* labels;
  int64_t count, dim;
  double bandwidth;
  double* descent;  // [count, dim] or null
};

// The sum over ordered pairs, if matrix products are both quicker and about as exact as subtracting
// coordinates. Otherwise nothing is written.
std::optional<double> sum_by_products(const LabelledSum&, int threads, Progress&);

}  // namespace fastcal::cpu
