// A square tile of pairs for a block of 16 x 16 threads, each with a small square in registers.
#pragma once

#include "cuda/points.cuh"

namespace fastcal::cuda {

struct SquaredDifference {
  template <class T>
  FASTCAL_DEVICE T operator()(T a, T b) const {
    return (a - b) * (a - b);
  }
};

struct AbsoluteDifference {
  template <class T>
  FASTCAL_DEVICE T operator()(T a, T b) const {
    return magnitude(a - b);
  }
};

struct Product {
  template <class T>
  FASTCAL_DEVICE T operator()(T a, T b) const {
    return a * b;
  }
};

template <class T>
struct PairTile {
  static constexpr int kThreadsAcross = 16;
  static constexpr int kMicro = 16 / sizeof(T), kSide = kThreadsAcross * kMicro;
  static constexpr int kAxes = kThreadsAcross;
  // One more pack than a side has, to spread a column over the banks.
  using Line = Pack<T>[kThreadsAcross + 1];
  using Stage = Line[kAxes];

  struct Span {
    int64_t first_row, first_column;
    int64_t first_axis, end_axis;  // multiples of kAxes, unless it is the end of all
  };

  // A thread's square is at rows x() kMicro and columns y() kMicro.
  static FASTCAL_DEVICE int x() { return threadIdx.x % kThreadsAcross; }
  static FASTCAL_DEVICE int y() { return threadIdx.x / kThreadsAcross; }

  // Copies kAxes coordinates of kSide points, transposed. Neighbouring threads read neighbours.
  static FASTCAL_DEVICE void stage(Points<T> points, int64_t first, int64_t first_axis, T scale,
                                   Stage& to) {
    // Limits in 32 bits, and one 64-bit product: indexing would otherwise rival the arithmetic.
    const int rows = int(at_most<int64_t>(points.count - first, kSide));
    const int axes = int(at_most<int64_t>(points.dim - first_axis, kAxes));
    const int inside = x() < axes ? rows - y() * kMicro : 0;
    const T* value = points.values + ((first + y() * kMicro) * points.dim + first_axis + x());
    Pack<T> pack;
    FASTCAL_UNROLL
    for (int m = 0; m < kMicro; ++m, value += points.dim)
      pack.at[m] = m < inside ? *value * scale : 0;
    to[x()][y()] = pack;
  }

  // sums[column].at[row] = the sum over axes of term(row's coordinate, column's coordinate).
  template <class Term>
  static FASTCAL_DEVICE void sum_over_axes(Points<T> points, Span span, T scale, Stage (&stages)[2],
                                           Pack<T> (&sums)[kMicro], Term term) {
    FASTCAL_UNROLL
    for (int n = 0; n < kMicro; ++n) sums[n] = {};
    for (int64_t first_axis = span.first_axis; first_axis < span.end_axis; first_axis += kAxes) {
      __syncthreads();  // the stages' last readers are done
      stage(points, span.first_row, first_axis, scale, stages[0]);
      stage(points, span.first_column, first_axis, scale, stages[1]);
      __syncthreads();  // the stages are full
      // Each stage is summed apart, which keeps rounding small with many classes.
      Pack<T> run[kMicro] = {};
      const int axes = int(at_most<int64_t>(kAxes, points.dim - first_axis));
      for (int axis = 0; axis < axes; ++axis) {
        const Pack<T> rows = stages[0][axis][x()], columns = stages[1][axis][y()];
        for_each_pair([&](int m, int n) { run[n].at[m] += term(rows.at[m], columns.at[n]); });
      }
      for_each_pair([&](int m, int n) { sums[n].at[m] += run[n].at[m]; });
    }
  }

  // Sums of squared differences, or for the Manhattan distance of absolute ones.
  static FASTCAL_DEVICE void sum_differences(Points<T> points, Distance distance, Span span,
                                             T scale, Stage (&stages)[2], Pack<T> (&sums)[kMicro]) {
    distance == Distance::kEuclidean
        ? sum_over_axes(points, span, scale, stages, sums, SquaredDifference{})
        : sum_over_axes(points, span, scale, stages, sums, AbsoluteDifference{});
  }

  // Turns such sums over all axes into squared distances.
  static FASTCAL_DEVICE void to_squares(Distance distance, Pack<T> (&sums)[kMicro]) {
    if (distance == Distance::kEuclidean) return;
    for_each_pair([&](int m, int n) { sums[n].at[m] *= sums[n].at[m]; });
  }

  // Calls body(row, column) within the thread's square.
  template <class Body>
  static FASTCAL_DEVICE void for_each_pair(Body body) {
    FASTCAL_UNROLL
    for (int n = 0; n < kMicro; ++n) {
      FASTCAL_UNROLL
      for (int m = 0; m < kMicro; ++m) body(m, n);
    }
  }
};

}  // namespace fastcal::cuda
