// Brings scores of any type and layout into L1, a little at a time, and writes gradients back.
//
// A long row with adjacent classes goes in runs, with a class in each lane. Any other rows go in
// tiles, with a row in each lane. Neither depends on a row's address, so equal rows get equal bits.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/rows.h"
#include "math/scores.h"

namespace fastcal::cpu::FASTCAL_ISA {

constexpr int64_t kRunBytes = 16384;
template <class T>
constexpr int64_t kRunLength = kRunBytes / sizeof(T);
template <class T>
constexpr int64_t kTileClasses = 2 * kRunLength<T> / kTileRows;

FASTCAL_INLINE int64_t bytes_per_score(const ScoreView& view) {
  return visit_dtype(view.dtype, [](auto stored) FASTCAL_LAMBDA { return sizeof stored; });
}

// Where some elements lie: evenly spaced from `start`, or at `start` plus each of `offsets`.
struct Places {
  int64_t start, stride;
  const int64_t* offsets;
  int64_t count;

  FASTCAL_INLINE Places moved(int64_t by) const { return {start + by, stride, offsets, count}; }

  // Calls body(i, its offset from `start`), in loops that the compiler can vectorise.
  template <class Body>
  FASTCAL_INLINE void for_each(Body body) const {
    const int64_t size = count, step = stride;
    if (offsets) {
      for (int64_t i = 0; i < size; ++i) body(i, offsets[i]);
    } else if (step == 1) {
#pragma omp simd
      for (int64_t i = 0; i < size; ++i) body(i, i);
    } else {
      FASTCAL_UNROLL
      for (int64_t i = 0; i < size; ++i) body(i, i * step);
    }
  }
};

// The first class of up to kTileRows rows. `room` holds their offsets if they are uneven.
FASTCAL_INLINE Places places_of_rows(const ScoreView& view, const int64_t* index, int64_t first,
                                     int64_t count, int64_t* room) {
  bool is_run = true;  // as an index that only leaves out ignored rows mostly is
  for (int64_t i = 1; index && is_run && i < count; ++i) is_run = index[i] == index[0] + i;
  first = index ? index[0] : first;
  if (is_run && (view.axes == 1 || first % view.sizes[0] + count <= view.sizes[0])) {
    return {offset_of(view, first), view.strides[0], nullptr, count};
  }
  for (int64_t i = 0; i < count; ++i) room[i] = offset_of(view, index ? index[i] : first + i);
  return {0, 0, room, count};
}

FASTCAL_INLINE Places places_of_rows(const Rows& rows, int64_t begin, int64_t count,
                                     int64_t* room) {
  const int64_t* index = rows.index ? rows.index + begin : nullptr;
  return places_of_rows(rows.scores, index, rows.first + begin, count, room);
}

// Fills whole vectors of `to`, the last of them with `blank`.
template <class T>
FASTCAL_APART void load_scores(const ScoreView& view, Places places, T* __restrict to, T blank) {
  store(to + (places.count - 1) / kLanes<T> * kLanes<T>, splat<Vec<T>>(blank));
  visit_dtype(view.dtype, [&](auto stored) FASTCAL_LAMBDA {
    const auto* from = static_cast<const decltype(stored)*>(view.data) + places.start;
    places.for_each([=](int64_t i, int64_t at) FASTCAL_LAMBDA { to[i] = T(widen(from[at])); });
  });
}

// Fills a line of the tile with each of `width` classes from `first` on.
template <Reading R, class T, int64_t Length>
FASTCAL_INLINE void load_tile(const Rows& rows, Places places, int64_t first, int width,
                              T (*tile)[Length]) {
  const ScoreView& view = rows.scores;
  for (int c = 0; c < width; ++c) {
    load_scores(view, places.moved((first + c) * view.class_stride), tile[c], T(0.5));
  }
  if (R != Reading::kLogits && view.classes == 2) {
    const bool positive_only = rows.positive_only;
#pragma omp simd
    for (int64_t i = 0; i < places.count; ++i) {
      tile[0][i] = negative_class(tile[0][i], tile[1][i], positive_only);
    }
  }
}

template <class T>
FASTCAL_APART void store_scores(const ScoreView& view, Places places, const T* __restrict from) {
  visit_dtype(view.dtype, [&](auto stored) FASTCAL_LAMBDA {
    using Stored = decltype(stored);
    Stored* to = static_cast<Stored*>(view.data) + places.start;
    places.for_each([=](int64_t i, int64_t at)
                        FASTCAL_LAMBDA { to[at] = narrow<Stored>(from[i]); });
  });
}

// Starts to load scores that come later, so that memory works while the exponentials do.
struct Lookahead {
  const char* from;
  int64_t size;

  FASTCAL_INLINE explicit Lookahead(const ScoreView& view)
      : from(static_cast<const char*>(view.data)), size(bytes_per_score(view)) {}
  FASTCAL_INLINE void operator()(int64_t offset) const { prefetch(from, offset * size); }
};

template <class T>
FASTCAL_INLINE Vec<double> load_widened(const T* from) {
  typedef T Narrow __attribute__((vector_size(kLanes<double> * sizeof(T)), aligned(sizeof(T))));
#if defined(FASTCAL_X86) && FASTCAL_VECTOR_BYTES > 16  // GCC would convert each half apart
  if constexpr (sizeof(T) == 4)
    return FASTCAL_X86(cvtps_pd)(*reinterpret_cast<const Narrow*>(from));
#endif
  return __builtin_convertvector(*reinterpret_cast<const Narrow*>(from), Vec<double>);
}

}  // namespace fastcal::cpu::FASTCAL_ISA
