// A loss and its gradient from one pass over the rows.
#pragma once

#include "cpu/simd/cdf_backward.h"
#include "cpu/simd/cdf_forward.h"

namespace fastcal::cpu::FASTCAL_ISA {

// Returns false if a label's probability is too small to take the logarithm of, or is NaN.
template <class T>
FASTCAL_APART bool add_nll_from_probs(const CdfProblem& problem, const TileArrays<T>& arrays,
                                      int64_t first_row, int64_t rows, double& sum) {
  T *picked = arrays.row_temporary, *logs = arrays.row_value;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t label = problem.labels[first_row + row];
    picked[row] = label == problem.ignore_index      ? T(1)
                  : is_class(label, problem.classes) ? arrays.prob[row * problem.classes + label]
                                                     : T(kNan);
    if (!(picked[row] >= T(kLeastLoggedProbability))) return false;
  }
  for_each_vector<T>(
      rows, [&](auto place) FASTCAL_LAMBDA { place.write(logs, logarithm(place.read(picked))); });
  sum -= sum_of(logs, rows);
  return true;
}

// The sum of the rows' NLLs.
template <class T>
double cdf_nll_with_gradient(const CdfProblem& problem, const CdfGradients& gradients,
                             const CdfWork& work) {
  double sum = 0;
  Families::visit(problem.family, [&](auto family) {
    for_each_tile<decltype(family), T>(problem, work, [&](auto& tile) {
      tile.outputs = tile.rows_of(gradients.params, tile.first_row);
      tile.template normalise<Extra::kSlopes>(tile.arrays.prob);
      const bool is_added =
          add_nll_from_probs(problem, tile.arrays, tile.first_row, tile.rows, sum);
      backward_from_loss(problem, tile, gradients);
      if (is_added) return;
      find_nll(problem, tile);
      sum += sum_of(tile.arrays.row_value, tile.rows);
    });
  });
  return sum;
}

}  // namespace fastcal::cpu::FASTCAL_ISA
