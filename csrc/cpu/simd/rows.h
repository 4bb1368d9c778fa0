// Loops over a tile of rows that lie end to end. Formulas run along the whole tile, so that every
// lane is busy however few the classes; only sums and maxima see where rows end.
//
// A "padded" array may be read and written one vector past its end.
#pragma once

#include "cpu/simd/vector.h"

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

// results[row] = op over read(at) along the row. Only rows shorter than a vector read past their
// end.
template <class T, class Op, class Read>
FASTCAL_INLINE void reduce_along(int64_t rows, int64_t columns, T* results, Op op, Read read) {
  using V = Vec<T>;
  constexpr int64_t kStep = kLanes<T>, kRun = 128 * kStep;  // longer runs are joined in double
  const int64_t whole = (columns - 1) / kStep * kStep, runs_end = whole / kRun * kRun;
  const int64_t last = at_least<int64_t>(columns - kStep, 0);
  const Mask<T> is_new = first_lanes<T>(columns - last) & ~first_lanes<T>(whole - last);
  const V identity = splat<V>(Op::kIdentity);
  const auto reduce_run = [&](V partial, int64_t at, int64_t end) FASTCAL_LAMBDA {
    // Only one operation in four waits for the one before.
    for (; at + 4 * kStep <= end; at += 4 * kStep) {
      const V first = op(read(at), read(at + kStep));
      partial = op(partial, op(first, op(read(at + 2 * kStep), read(at + 3 * kStep))));
    }
    for (; at < end; at += kStep) partial = op(partial, read(at));
    return reduce_lanes<T>(partial, op);
  };
  for (int64_t row = 0, start = 0; row < rows; ++row, start += columns) {
    results[row] =
        reduce_run(is_new ? read(start + last) : identity, start + runs_end, start + whole);
    if (runs_end == 0) continue;
    double result = results[row];
    for (int64_t at = start; at < start + runs_end; at += kRun) {
      result = op(result, double{reduce_run(identity, at, at + kRun)});
    }
    results[row] = T(result);
  }
}

// results[row] = op over the row of the padded array `values`.
template <class T, class Op>
FASTCAL_APART void reduce_rows(const T* values, int64_t rows, int64_t columns, T* results, Op op) {
  if (columns == 2) return reduce_short_rows<2>(values, rows, results, op);
  if (columns == 3) return reduce_short_rows<3>(values, rows, results, op);
  if (columns == 4) return reduce_short_rows<4>(values, rows, results, op);
  reduce_along(rows, columns, results, op,
               [=](int64_t at) FASTCAL_LAMBDA { return load(values + at); });
}

// The rows' inner products, of arrays that hold at least a vector. `room` is a padded array.
template <class T>
FASTCAL_APART void dot_rows(const T* first, const T* second, int64_t rows, int64_t columns,
                            T* results, T* room) {
  const auto product = [=](int64_t at)
                           FASTCAL_LAMBDA { return load(first + at) * load(second + at); };
  if (columns >= 2 * kLanes<T>) return reduce_along(rows, columns, results, Sum{}, product);
  for_each_whole_vector<T>(
      rows * columns, [&](auto place) FASTCAL_LAMBDA { place.write(room, product(place.at)); });
  reduce_rows(room, rows, columns, results, Sum{});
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
