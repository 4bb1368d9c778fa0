// The four readouts of a normalised tile.
#pragma once

#include "cpu/simd/cdf_tile.h"
#include "math/families.h"

namespace fastcal::cpu::FASTCAL_ISA {

template <class T>
FASTCAL_APART void log_along(const T* prob, const T* mantissa, const T* exponent, const T* sum,
                             int64_t size, T* out) {
  for_each_vector<T>(size, [&](auto place) FASTCAL_LAMBDA {
    place.write(out, log_probability(place.read(prob), place.read(mantissa), place.read(exponent),
                                     place.read(sum)));
  });
}

template <class Tile, class T>
void write_probs(Tile& tile, T* out, T* factors) {
  tile.outputs = {{out, factors ? factors : out, out}};
  if (factors && tile.size >= kLanes<T>) {
    tile.template normalise<Extra::kFactors>(out, factors);
  } else {
    tile.template normalise<Extra::kNothing>(out);
  }
}

template <class Tile, class T>
void write_log_probs(Tile& tile, T* out) {
  const TileArrays<T>& arrays = tile.arrays;
  tile.outputs = {{out, out, out}};
  tile.template normalise<Extra::kLogs>(arrays.prob);
  spread_rows(arrays.row_sum, tile.rows, tile.classes, arrays.spread);
  log_along(arrays.prob, arrays.mantissa, arrays.exponent, arrays.spread, tile.size, out);
}

// These two leave each row's loss in row_value and return how many rows count.
template <class Family, class T>
FASTCAL_APART int64_t find_nll(const CdfProblem& problem, CdfTile<Family, T>& tile) {
  const TileArrays<T>& arrays = tile.arrays;
  tile.template normalise<Extra::kLogs>(arrays.prob);
  T *prob = arrays.scaled, *mantissa = arrays.temporary, *exponent = arrays.row_temporary;
  int64_t counted = 0;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const int64_t label = problem.labels[tile.first_row + row];
    const bool ignored = label == problem.ignore_index, known = is_class(label, tile.classes);
    const int64_t at = row * tile.classes + (known ? label : 0);
    prob[row] = ignored ? T(1) : known ? arrays.prob[at] : T(kNan);
    mantissa[row] = arrays.mantissa[at];
    exponent[row] = arrays.exponent[at];
    counted += !ignored;
  }
  log_along(prob, mantissa, exponent, arrays.row_sum, tile.rows, arrays.row_value);
  for (int64_t row = 0; row < tile.rows; ++row) arrays.row_value[row] = 0 - arrays.row_value[row];
  return counted;
}

template <class Family, class T>
int64_t find_penalties(const CdfProblem& problem, CdfTile<Family, T>& tile) {
  tile.template normalise<Extra::kNothing>(tile.arrays.prob);
  find_confidence_gaps(problem, tile);
  for (int64_t row = 0; row < tile.rows; ++row) {
    tile.arrays.row_value[row] = magnitude(tile.arrays.row_temporary[row]);
  }
  return tile.rows;
}

template <class T>
LossSum cdf_forward(const CdfProblem& problem, const CdfOutputs& outputs, const CdfWork& work) {
  T *values = static_cast<T*>(outputs.values), *factors = static_cast<T*>(outputs.factors);
  LossSum total{0, 0};
  Families::visit(problem.family, [&](auto family) {
    for_each_tile<decltype(family), T>(problem, work, [&](auto& tile) {
      const int64_t start = tile.first_row * tile.classes;

      switch (problem.readout) {
        case Readout::kProbs:
          return write_probs(tile, values + start, factors ? factors + start : nullptr);
        case Readout::kLogProbs:
          return write_log_probs(tile, values + start);
        case Readout::kNll:
          total.count += find_nll(problem, tile);
          break;
        case Readout::kPenalty:
          total.count += find_penalties(problem, tile);
          break;
      }
      const T* losses = tile.arrays.row_value;
      total.sum += sum_of(losses, tile.rows);
      if (values) __builtin_memcpy(values + tile.first_row, losses, tile.rows * sizeof(T));
    });
  });
  return total;
}

}  // namespace fastcal::cpu::FASTCAL_ISA
