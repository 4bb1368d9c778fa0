#pragma once

#include <cstdint>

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

// Whether matrix products are both quicker and about as exact as subtracting coordinates.
bool suits_products(const LabelledSum&);

// The sum over ordered pairs.
double sum_by_products(const LabelledSum&, int threads, Progress&);

}  // namespace fastcal::cpu
