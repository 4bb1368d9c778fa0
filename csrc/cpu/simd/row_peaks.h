// Each row's largest score, where it first stands, and the row's softmax denominator.
#pragma once

#include "cpu/simd/tempered.h"

namespace fastcal::cpu::FASTCAL_ISA {

template <class T>
FASTCAL_INLINE Vec<double> load_widened(const T* from) {
  typedef T Narrow __attribute__((vector_size(kLanes<double> * sizeof(T)), aligned(sizeof(T))));
#if defined(FASTCAL_X86) && FASTCAL_VECTOR_BYTES > 16  // GCC would convert each half apart
  if constexpr (sizeof(T) == 4)
    return FASTCAL_X86(cvtps_pd)(*reinterpret_cast<const Narrow*>(from));
#endif
  return __builtin_convertvector(*reinterpret_cast<const Narrow*>(from), Vec<double>);
}

// A row in each lane.
template <class T>
void find_peaks_of_short_rows(const PeakProblem& problem, int64_t begin, int64_t end) {
  using V = Vec<double>;
  constexpr int kRows = kLanes<double>;
  for (int64_t row = begin; row < end; row += kRows) {
    V columns[kFewClasses], peak = splat<V>(-kInfinity), place{}, sum{};
    const T* scores[kRows];
    for (int lane = 0; lane < kRows; ++lane) {
      scores[lane] =
          static_cast<const T*>(problem.scores) + at_most(row + lane, end - 1) * problem.classes;
    }
    for (int c = 0; c < problem.classes; ++c) {
      V score{};
      FASTCAL_UNROLL
      for (int lane = 0; lane < kRows; ++lane) score[lane] = scores[lane][c];
      place = score > peak ? splat<V>(c) : place;
      peak = score == score ? at_least(peak, score) : score;
      columns[c] = score;
    }
    for (int c = 0; problem.sums && c < problem.classes; ++c) sum += exponential(columns[c] - peak);
    for (int lane = 0; lane < kRows && row + lane < end; ++lane) {
      problem.peaks[row + lane] = peak[lane];
      problem.places[row + lane] = int64_t(place[lane]);
      if (problem.sums) problem.sums[row + lane] = sum[lane];
    }
  }
}

template <class T>
FASTCAL_INLINE T peak_of_long_row(const T* scores, int64_t classes) {
  // Two vectors at a time, of which one comparison finds a NaN in either.
  Vec<T> even = load(scores), odd = load(scores + classes - kLanes<T>);
  Mask<T> has_nan = (even != even) | (odd != odd);
  for (int64_t at = 0; at < classes; at += 2 * kLanes<T>) {
    const T* pair = scores + at_most(at, classes - 2 * kLanes<T>);
    const Vec<T> first = load(pair), second = load(pair + kLanes<T>);
    has_nan |= (first != first) | (second != second);
    even = at_least(even, first);
    odd = at_least(odd, second);
  }
  return lane_bits<T>(has_nan) ? T(kNan) : reduce_lanes<T>(at_least(even, odd), Max{});
}

template <class T>
void find_peaks_of_long_rows(const PeakProblem& problem, int64_t begin, int64_t end) {
  using V = Vec<double>;
  const int64_t classes = problem.classes, whole = classes / kLanes<double> * kLanes<double>;
  const Mask<double> already_added = first_lanes<double>(kLanes<double> - (classes - whole));
  for (int64_t row = begin; row < end; ++row) {
    const T* scores = static_cast<const T*>(problem.scores) + row * classes;
    const T peak = peak_of_long_row(scores, classes);
    problem.peaks[row] = peak;
    problem.places[row] = 0;
    for (int64_t next = 0; next < classes; next += kLanes<T>) {
      const int64_t at = at_most(next, classes - kLanes<T>);
      if (const uint64_t found = lane_bits<T>(load(scores + at) == peak)) {
        problem.places[row] = at + __builtin_ctzll(found);
        break;
      }
    }
    if (!problem.sums) continue;
    const auto term = [&](int64_t at) FASTCAL_LAMBDA {
      return exponential(load_widened(scores + at) - double{peak});
    };
    V sum = already_added ? V{} : term(classes - kLanes<double>);
    for (int64_t at = 0; at < whole; at += kLanes<double>) {
      prefetch(scores, classes + at);
      sum += term(at);
    }
    problem.sums[row] = reduce_lanes<double>(sum, Sum{});
  }
}

template <class T>
void find_peaks(const PeakProblem& problem, int64_t begin, int64_t end) {
  [[maybe_unused]] const FlushTinyResults flush;
  (problem.classes < kFewClasses ? find_peaks_of_short_rows<T>
                                 : find_peaks_of_long_rows<T>)(problem, begin, end);
}

}  // namespace fastcal::cpu::FASTCAL_ISA
