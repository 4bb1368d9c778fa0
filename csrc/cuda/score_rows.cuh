// How threads share rows of scores, and the choice of a kernel for their type.
#pragma once

#include <type_traits>

#include "cuda/collective.cuh"
#include "math/scores.h"

namespace fastcal::cuda {

// Probabilities that are taken as given need no exponential, and so can afford float64.
template <class Stored, Reading R>
using ComputeType = std::conditional_t<sizeof(Stored) == 8 || R == Reading::kProbs, double, float>;

template <Reading R>
using ReadingTag = std::integral_constant<Reading, R>;

// Calls visitor(Stored{}, ReadingTag{}).
template <class Visitor>
void visit_rows(const Rows& rows, Visitor visitor) {
  visit_dtype(rows.scores.dtype, [&](auto stored) {
    switch (rows.reading) {
      case Reading::kLogits:
        return visitor(stored, ReadingTag<Reading::kLogits>{});
      case Reading::kProbs:
        return visitor(stored, ReadingTag<Reading::kProbs>{});
      case Reading::kTemperedProbs:
        return visitor(stored, ReadingTag<Reading::kTemperedProbs>{});
    }
  });
}

// The score of class c, as every pass reads it.
template <Reading R, class T, class Stored>
FASTCAL_DEVICE T score_of(const Rows& rows, const Stored* row, int64_t c) {
  const T given = widen(row[c * rows.scores.class_stride]);
  if (R == Reading::kLogits || rows.scores.classes != 2 || c != 0) return given;
  return negative_class(given, T(widen(row[rows.scores.class_stride])), rows.positive_only);
}

// The threads that share a row: a power of two. Where classes lie apart, as an image's do,
// neighbouring threads read neighbouring rows, unless the rows are too long for one thread's sums.
inline int threads_per_row(const ScoreView& view, int64_t classes_per_thread) {
  if (view.classes <= (view.class_stride == 1 ? 32 : 2048)) return 1;
  int group = 2;
  while (group < kBlock && group * classes_per_thread < view.classes) group *= 2;
  return group;
}

inline int64_t blocks_for_rows(int64_t rows, int group) {
  return grid_for(ceil_div(rows, kBlock / group), 1 << 20);
}

// Calls body(row, lane within its group, whether the row exists). All threads of a block make the
// same number of calls, so the body may use barriers.
template <class Body>
FASTCAL_DEVICE void for_each_score_row(int64_t rows, int group, Body body) {
  const int64_t per_block = kBlock / group;
  for (int64_t first = blockIdx.x * per_block; first < rows; first += gridDim.x * per_block) {
    const int64_t row = first + threadIdx.x / group;
    body(at_most(row, rows - 1), int(threadIdx.x % group), row < rows);
  }
}

}  // namespace fastcal::cuda
