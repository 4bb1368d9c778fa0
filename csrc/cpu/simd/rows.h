// Loops over a tile of rows that lie end to end. Formulas run along the whole tile, so that every
// lane is busy however few the classes; only sums and maxima see where rows end.
//
// A "padded" array may be read and written one vector past its end.
#pragma once

#include "cpu/simd/vector.h"
#include "math/scores.h"

namespace fastcal::cpu::FASTCAL_ISA {

// A place in a flat loop, for reading and writing arrays that are not padded.
template <class T>
struct WholeVector {
  int64_t at;
  FASTCAL_INLINE Vec<T> read(const T* array) const { return load(array + at); }
  FASTCAL_INLINE void write(T* array, Vec<T> value) const { store(array + at, value); }
};

template <class T>
struct PartVector {
  int64_t at, count;
  FASTCAL_INLINE Vec<T> read(const T* array) const {
    Vec<T> value = splat<Vec<T>>(1);
    for (int lane = 0; lane < count; ++lane) value[lane] = array[at + lane];
    return value;
  }
  FASTCAL_INLINE void write(T* array, Vec<T> value) const {
    for (int lane = 0; lane < count; ++lane) array[at + lane] = value[lane];
  }
};

// Calls body(place) until `size` elements are covered, of arrays that hold at least a vector. The
// last place may overlap the one before, so the body must not write an array that it reads.
template <class T, class Body>
FASTCAL_INLINE void for_each_whole_vector(int64_t size, Body body) {
  const int64_t last = at_least<int64_t>(size - kLanes<T>, 0);
  for (int64_t at = 0;; at = last) {
    do {
      body(WholeVector<T>{at});
    } while ((at += kLanes<T>) <= last);
    if (at == last + kLanes<T>) return;
  }
}

// The same for arrays of any size, at the price of a second copy of the body.
template <class T, class Body>
FASTCAL_INLINE void for_each_vector(int64_t size, Body body) {
  size < kLanes<T> ? body(PartVector<T>{0, size}) : for_each_whole_vector<T>(size, body);
}

// Starts to load what a later loop needs. Through an integer, as it may lie past the array's end.
template <class T>
FASTCAL_INLINE void prefetch(const T* array, int64_t at) {
  __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(array) + at * sizeof(T)));
}

// By the widest vector that a row fills. A row's last vector may overlap the one before.
template <class T, int Bytes = kVectorBytes>
FASTCAL_APART void copy_rows(const T* from, int64_t from_stride, T* to, int64_t to_stride,
                             int64_t rows, int64_t columns) {
  typedef T Unaligned __attribute__((vector_size(Bytes), aligned(sizeof(T))));
  constexpr int64_t kWidth = Bytes / sizeof(T);
  const int64_t last = columns - kWidth;
  if constexpr (kWidth > 1) {
    if (last < 0) return copy_rows<T, Bytes / 2>(from, from_stride, to, to_stride, rows, columns);
  }
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    const auto copy = [&](int64_t at) FASTCAL_LAMBDA {
      *reinterpret_cast<Unaligned*>(to + at) = *reinterpret_cast<const Unaligned*>(from + at);
    };
    if (last > 0) copy(0);
    for (int64_t at = kWidth; at < last; at += kWidth) copy(at);
    copy(last);
  }
}

// The same from or to half precision.
template <class From, class To>
FASTCAL_APART void convert_rows(const From* from, int64_t from_stride, To* to, int64_t to_stride,
                                int64_t rows, int64_t columns) {
  if constexpr (sizeof(From) == sizeof(To))
    return copy_rows(from, from_stride, to, to_stride, rows, columns);
  if (from_stride == columns && to_stride == columns) columns *= rows, rows = 1;
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
#pragma omp simd
    for (int64_t at = 0; at < columns; ++at) to[at] = narrow<To>(widen(from[at]));
  }
}

// With the width known, the compiler vectorises these two across rows.
template <int Columns, class T, class Op>
void reduce_short_rows(const T* __restrict values, int64_t rows, T* __restrict results, Op op) {
  for (int64_t row = 0; row < rows; ++row) {
    T result = values[row * Columns];
    for (int column = 1; column < Columns; ++column) {
      result = op(result, values[row * Columns + column]);
    }
    results[row] = result;
  }
}

template <int Columns, class T>
void spread_short_rows(const T* __restrict results, int64_t rows, T* __restrict values) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int column = 0; column < Columns; ++column) values[row * Columns + column] = results[row];
  }
}

// results[row] = op over the row of the padded array `values`.
template <class T, class Op>
FASTCAL_APART void reduce_rows(const T* values, int64_t rows, int64_t columns, T* results, Op op) {
  if (columns == 2) return reduce_short_rows<2>(values, rows, results, op);
  if (columns == 3) return reduce_short_rows<3>(values, rows, results, op);
  if (columns == 4) return reduce_short_rows<4>(values, rows, results, op);
  constexpr int64_t kRun = 32 * kLanes<T>;  // longer runs are joined in double
  const int64_t last = (columns - 1) / kLanes<T> * kLanes<T>, runs_end = last / kRun * kRun;
  const Mask<T> in_row = first_lanes<T>(columns - last);
  const Vec<T> identity = splat<Vec<T>>(Op::kIdentity);
  const auto reduce_run = [&](Vec<T> partial, const T* from, const T* to) FASTCAL_LAMBDA {
    for (; from < to; from += kLanes<T>) partial = op(partial, load(from));
    return reduce_lanes<T>(partial, op);
  };
  for (int64_t row = 0; row < rows; ++row, values += columns) {
    results[row] =
        reduce_run(in_row ? load(values + last) : identity, values + runs_end, values + last);
    if (runs_end == 0) continue;
    double result = results[row];
    for (int64_t at = 0; at < runs_end; at += kRun) {
      result = op(result, double{reduce_run(identity, values + at, values + at + kRun)});
    }
    results[row] = T(result);
  }
}

// Fills each row of the padded array `values` with results[row].
template <class T>
FASTCAL_APART void spread_rows(const T* results, int64_t rows, int64_t columns, T* values) {
  if (columns == 2) return spread_short_rows<2>(results, rows, values);
  if (columns == 4) return spread_short_rows<4>(results, rows, values);
  for (int64_t row = 0; row < rows; ++row, values += columns) {
    const Vec<T> result = splat<Vec<T>>(results[row]);
    for (int64_t at = 0; at < columns; at += kLanes<T>) store(values + at, result);
  }
}

template <class T>
FASTCAL_APART double sum_of(const T* values, int64_t count) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += values[i];
  return sum;
}

// The first column of a padded row that holds `value`, or 0 if none does.
template <class T>
FASTCAL_INLINE int64_t find_first(const T* row, int64_t columns, T value) {
  for (int64_t at = 0; at < columns; at += kLanes<T>) {
    const uint64_t found = lane_bits<T>(load(row + at) == value);
    if (found) return at + __builtin_ctzll(found) < columns ? at + __builtin_ctzll(found) : 0;
  }
  return 0;
}

}  // namespace fastcal::cpu::FASTCAL_ISA
