// Points on a line need no pairs: once they are sorted, median and sums take O(N log N).
#pragma once

#include "cuda/pair_sum.cuh"

namespace fastcal::cuda {

// The first index from `low` on, and below `high`, for which the predicate is false.
template <class Predicate>
FASTCAL_DEVICE int64_t partition_point(int64_t low, int64_t high, Predicate predicate) {
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    predicate(middle) ? low = middle + 1 : high = middle;
  }
  return low;
}

struct Line {
  const double* points;
  const int64_t* order;  // the row that each point came from
  int64_t size;
};

// Points that do not count, or are not finite, come last as infinities.
struct SortedLines {
  double* points;  // [batch, count]
  int64_t* order;  // likewise
  int64_t batch, count;
  bool all_count;

  // One set's finite points.
  FASTCAL_DEVICE Line select(int64_t set) const {
    const double* own = points + set * count;
    const int64_t size = partition_point(0, count, [&](int64_t i) { return is_finite(own[i]); });
    return {own, order + set * count, size};
  }
};

// Few points are done pair by pair before a sort would be.
template <class T>
bool is_long_line(const Launcher& launcher, const Points<T>& points) {
  return points.dim == 1 && points.count > launcher.few_rows() && points.batch > 0;
}

template <class T>
SortedLines sort_lines(const Launcher&, const Points<T>&);

// As median_of_distances.
void line_medians(const Launcher&, const SortedLines&, double* medians);

template <class T>
void sum_lines(const Launcher&, const SortedLines&, const PairSum<T>&);

}  // namespace fastcal::cuda
