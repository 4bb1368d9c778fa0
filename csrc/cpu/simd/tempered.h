// The moments of rows of logits under their own tempered softmax: see cpu/row_passes.cpp.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/rows.h"
#include "math/elementary.h"

namespace fastcal::cpu::FASTCAL_ISA {

template <class T, bool FromLogits>
FASTCAL_INLINE Vec<T> as_logits(Vec<T> scores) {
  if constexpr (FromLogits) return scores;
  // The factor lifts subnormal numbers, which a high temperature makes count.
  return logarithm(at_least(scores, Vec<T>{}) * T(0x1p60));
}

// Sums of e^u, u e^u and u^2 e^u.
template <class T>
struct TemperedSums {
  Vec<T> mass{}, first{}, second{};

  FASTCAL_INLINE void add(Vec<T> u) {
    u = at_least(u, splat<Vec<T>>(-1e4));  // so that a masked class adds 0, and not 0 times inf
    const Vec<T> e = exponential(u), weighted = u * e;
    mass += e;
    first += weighted;
    second += u * weighted;
  }
};

template <class T, bool FromLogits>
FASTCAL_INLINE void add_row(const TemperedProblem& problem, int64_t row, T peak, double mass,
                            double first, double second, TemperedMoments& moments) {
  const double own =
      static_cast<const T*>(problem.scores)[row * problem.classes + problem.labels[row]];
  const double weight = problem.weights[row], mean = first / mass;
  moments.expected_gap -= weight * mean;
  moments.variance += weight * (second / mass - mean * mean);
  moments.label_gap += weight * (FromLogits ? peak - own : -log(at_least(own, 0.0) / peak));
}

constexpr int kFewClasses = 32;

// A row in each lane.
template <class T, bool FromLogits>
TemperedMoments temper_short_rows(const TemperedProblem& problem, int64_t begin, int64_t end) {
  const T beta = T(problem.inverse_temperature);
  TemperedMoments moments;
  for (int64_t row = begin; row < end; row += kLanes<T>) {
    T columns[kFewClasses][kLanes<T>];
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      const T* scores =
          static_cast<const T*>(problem.scores) + at_most(row + lane, end - 1) * problem.classes;
      for (int c = 0; c < problem.classes; ++c) columns[c][lane] = scores[c];
    }
    Vec<T> peak = splat<Vec<T>>(-kInfinity);
    for (int c = 0; c < problem.classes; ++c) peak = at_least(peak, load(columns[c]));
    const Vec<T> top = as_logits<T, FromLogits>(peak);
    TemperedSums<T> sums;
    for (int c = 0; c < problem.classes; ++c) {
      sums.add((as_logits<T, FromLogits>(load(columns[c])) - top) * beta);
    }
    for (int lane = 0; lane < kLanes<T> && row + lane < end; ++lane) {
      add_row<T, FromLogits>(problem, row + lane, peak[lane], sums.mass[lane], sums.first[lane],
                             sums.second[lane], moments);
    }
  }
  return moments;
}

template <class T, bool FromLogits>
TemperedMoments temper_long_rows(const TemperedProblem& problem, int64_t begin, int64_t end) {
  constexpr int64_t kRun = 128 * kLanes<T>;  // longer runs are joined in double
  const T beta = T(problem.inverse_temperature);
  const int64_t classes = problem.classes, whole = classes / kLanes<T> * kLanes<T>;
  const Mask<T> already_added = first_lanes<T>(kLanes<T> - (classes - whole));
  TemperedMoments moments;
  for (int64_t row = begin; row < end; ++row) {
    const T* scores = static_cast<const T*>(problem.scores) + row * classes;
    const T* next = row + 1 < end ? scores + classes : scores;
    const Vec<T> last = load(scores + classes - kLanes<T>);
    Vec<T> peaks = last;
    for (int64_t at = 0; at < whole; at += kLanes<T>) peaks = at_least(peaks, load(scores + at));
    const T peak = reduce_lanes<T>(peaks, Max{});
    const Vec<T> top = as_logits<T, FromLogits>(splat<Vec<T>>(peak));
    TemperedSums<T> sums;
    sums.add(already_added ? splat<Vec<T>>(-kInfinity)
                           : (as_logits<T, FromLogits>(last) - top) * beta);
    double mass = 0, first = 0, second = 0;
    for (int64_t run = 0; run < whole; run += kRun, sums = {}) {
      for (int64_t at = run; at < at_most(run + kRun, whole); at += kLanes<T>) {
        __builtin_prefetch(next + at);  // memory works while the exponentials do
        sums.add((as_logits<T, FromLogits>(load(scores + at)) - top) * beta);
      }
      mass += reduce_lanes<T>(sums.mass, Sum{});
      first += reduce_lanes<T>(sums.first, Sum{});
      second += reduce_lanes<T>(sums.second, Sum{});
    }
    add_row<T, FromLogits>(problem, row, peak, mass, first, second, moments);
  }
  return moments;
}

template <class T>
TemperedMoments temper(const TemperedProblem& problem, int64_t begin, int64_t end) {
  [[maybe_unused]] const FlushTinyResults flush;
  if (problem.classes < kFewClasses) {
    return (problem.from_logits ? temper_short_rows<T, true>
                                : temper_short_rows<T, false>)(problem, begin, end);
  }
  return (problem.from_logits ? temper_long_rows<T, true> : temper_long_rows<T, false>)(problem,
                                                                                        begin, end);
}

}  // namespace fastcal::cpu::FASTCAL_ISA
