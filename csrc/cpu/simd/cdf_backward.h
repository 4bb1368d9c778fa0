// Gradients of the four readouts. Each is a weight per class, the derivative by that class's log
// CDF, times its slopes. The slopes are computed again, so that no memory is held for them.
#pragma once

#include "cpu/simd/cdf_tile.h"
#include "math/families.h"

namespace fastcal::cpu::FASTCAL_ISA {

// weigh(prob, upstream, row_term) gives the weights, with row_term from row_value. The gradients
// are multiplied by `scale` last.
template <class Family, class T, class Weigh>
void write_gradients(const CdfTile<Family, T>& tile, const CdfGradients& gradients,
                     const T* upstream, Weigh weigh, T scale = 1) {
  const TileArrays<T> arrays = tile.arrays;
  spread_rows(arrays.row_value, tile.rows, tile.classes, arrays.spread);
  T* flat[Family::kParams];
  for (int k = 0; k < Family::kParams; ++k) {
    flat[k] = tile.flat_target(gradients.params[k], arrays.linked[k]);
  }
  for_each_whole_vector<T>(tile.size, [&](auto place) FASTCAL_LAMBDA {
    const Vec<T> weight =
        weigh(place.read(arrays.prob), place.read(upstream), place.read(arrays.spread));
    for (int k = 0; k < Family::kParams; ++k) {
      place.write(flat[k], weight == 0 ? Vec<T>{} : weight * place.read(arrays.slope[k]) * scale);
    }
  });
  for (int k = 0; k < Family::kParams; ++k) tile.unflatten(flat[k], gradients.params[k]);
}

template <class Family, class T>
void backward_from_classes(const CdfTile<Family, T>& tile, const CdfGradients& gradients,
                           bool logs) {
  using V = Vec<T>;
  const TileArrays<T> arrays = tile.arrays;
  const T* upstream = tile.flatten(gradients.upstream, arrays.upstream);
  if (logs) {
    if (tile.classes < kLanes<T> && upstream != arrays.upstream) {  // Short rows need padding.
      copy_rows(upstream, 0, arrays.upstream, 0, 1, tile.size);
      upstream = arrays.upstream;
    }
    reduce_rows(upstream, tile.rows, tile.classes, arrays.row_value, Sum{});
    write_gradients(tile, gradients, upstream, [](V p, V g, V sum) { return g - p * sum; });
  } else {
    dot_rows(upstream, arrays.prob, tile.rows, tile.classes, arrays.row_value, arrays.temporary);
    write_gradients(tile, gradients, upstream, [](V p, V g, V mean) { return p * (g - mean); });
  }
}

// With the probabilities and their factors, no exponential is left to take. Returns false,
// having written nonsense, if a row needs the careful way or a class has an infinite slope.
template <class Family, class T>
FASTCAL_APART bool backward_from_factors(const CdfProblem& problem, const CdfTile<Family, T>& tile,
                                         const CdfGradients& gradients, const T* probs,
                                         const T* factors) {
  using V = Vec<T>;
  constexpr int kParams = Family::kParams, kAhead = 512 / sizeof(T);
  const TileArrays<T> arrays = tile.arrays;
  const int64_t size = tile.size;
  const T* upstream = tile.flatten(gradients.upstream, arrays.upstream);
  const T* param[kParams];
  T* out[kParams];
  for (int k = 0; k < kParams; ++k) {
    param[k] = tile.given[k];
    out[k] = tile.flat_target(gradients.params[k], arrays.slope[k]);
  }
  dot_rows(upstream, probs, tile.rows, tile.classes, arrays.row_value, arrays.temporary);
  spread_rows(arrays.row_value, tile.rows, tile.classes, arrays.spread);

  const T t0 = T(problem.t0);
  // The first gradient may replace the factors, and the last vector may overlap the one before.
  const int64_t last = size - kLanes<T>;
  const V last_factors = load(factors + last);
  V doubt{};
  for_each_whole_vector<T>(size, [&](auto place) FASTCAL_LAMBDA {
    prefetch(probs, place.at + size);
    prefetch(upstream, place.at + size);
    prefetch(factors, place.at + kAhead);
    for (int k = 0; k < kParams; ++k) {
      prefetch(param[k], place.at + kAhead);
      prefetch(out[k], place.at + kAhead);
    }
    V values[kParams], slope[kParams], sum{};
    for (int k = 0; k < kParams; ++k) values[k] = place.read(param[k]);
    const V weight = place.read(probs) * (place.read(upstream) - place.read(arrays.spread));
    const V factor = place.at == last ? last_factors : place.read(factors);
    Family::slopes(values, t0, Family::argument(values, t0), factor * weight, slope);
    for (int k = 0; k < kParams; ++k) {
      place.write(out[k], slope[k]);
      sum = k == 0 ? slope[k] : sum + slope[k];
    }
    doubt += sum;
  });
  for (int k = 0; k < kParams; ++k) tile.unflatten(out[k], gradients.params[k]);
  return lane_bits<T>(doubt != doubt) == 0;
}

// Whether or not the forward pass kept its factors, the gradients have the same bits.
template <class Family, class T>
bool backward_from_probs(const CdfProblem& problem, CdfTile<Family, T>& tile,
                         const CdfGradients& gradients) {
  const TileArrays<T>& arrays = tile.arrays;
  const T *probs = arrays.prob, *factors = arrays.linked[0];
  if (gradients.factors) {
    probs = static_cast<const T*>(gradients.probs) + tile.first_row * tile.classes;
    factors = static_cast<const T*>(gradients.factors) + tile.first_row * tile.classes;
  } else {
    tile.template normalise<Extra::kFactors>(arrays.prob, arrays.linked[0]);
  }
  return backward_from_factors(problem, tile, gradients, probs, factors);
}

// Both losses depend on one class's probability, so their weights are a multiple of p - e_class.
template <class Family, class T>
FASTCAL_APART void backward_from_loss(const CdfProblem& problem, const CdfTile<Family, T>& tile,
                                      const CdfGradients& gradients) {
  const TileArrays<T>& arrays = tile.arrays;
  // A reduced loss takes its upstream gradient last, to round as one found in the forward pass
  // does.
  const T* given = static_cast<const T*>(gradients.upstream.data);
  const T* weight = static_cast<const T*>(gradients.weight);
  const T scale = weight ? *given : T(1);
  if (problem.readout == Readout::kPenalty) find_confidence_gaps(problem, tile);
  for (int64_t row = 0; row < tile.rows; ++row) {
    const int64_t index = tile.first_row + row;
    const T upstream = weight ? *weight : given[index * gradients.upstream.stride];
    T *prob = arrays.prob + row * tile.classes, &multiple = arrays.row_value[row];
    if (problem.readout == Readout::kPenalty) {
      const T confidence = arrays.row_value[row];
      const T by_anchor = -upstream * sign(arrays.row_temporary[row]);
      if (gradients.anchors) static_cast<T*>(gradients.anchors)[index] = by_anchor * scale;
      prob[find_first(prob, tile.classes, confidence)] -= 1;
      multiple = by_anchor * confidence;
    } else if (problem.labels[index] == problem.ignore_index) {
      __builtin_memset(prob, 0, tile.classes * sizeof(T));  // the row may hold NaN
      multiple = 0;
    } else if (is_class(problem.labels[index], tile.classes)) {
      prob[problem.labels[index]] -= 1;
      multiple = upstream;
    } else {
      multiple = T(kNan);
    }
  }
  write_gradients(
      tile, gradients, arrays.prob,
      [](Vec<T> residual, Vec<T>, Vec<T> multiple) { return residual * multiple; }, scale);
}

// The gradient of raw outputs lies in one array. An ignored row keeps its 0 under any scale.
template <class T>
void scale_gradient(Matrix gradient, T scale, const CdfWork& work) {
  [[maybe_unused]] const FlushTinyResults flush;
  T* values = static_cast<T*>(gradient.data);
#pragma omp simd
  for (int64_t i = work.begin * gradient.stride; i < work.end * gradient.stride; ++i) {
    values[i] = bit_cast<T>(bit_cast<BitsOf<T>>(values[i] * scale) & -BitsOf<T>(values[i] != 0));
  }
}

template <class T>
void cdf_backward(const CdfProblem& problem, const CdfGradients& gradients, const CdfWork& work) {
  // One in half precision is computed again, since it has lost what a larger scale would keep.
  if (gradients.holds_unit_gradient && !is_half<T>(gradients.params[0].dtype)) {
    return scale_gradient(gradients.params[0], *static_cast<const T*>(gradients.upstream.data),
                          work);
  }
  Families::visit(problem.family, [&](auto family) {
    for_each_tile<decltype(family), T>(problem, work, [&](auto& tile) {
      tile.outputs = tile.rows_of(gradients.params, tile.first_row);
      if (problem.readout == Readout::kProbs && !problem.raw && tile.size >= kLanes<T> &&
          backward_from_probs(problem, tile, gradients)) {
        return;
      }
      tile.template normalise<Extra::kSlopes>(tile.arrays.prob);
      if (problem.readout == Readout::kNll || problem.readout == Readout::kPenalty) {
        backward_from_loss(problem, tile, gradients);
      } else {
        backward_from_classes(tile, gradients, problem.readout == Readout::kLogProbs);
      }
    });
  });
}

}  // namespace fastcal::cpu::FASTCAL_ISA
