// What matrix products of points are made of.
//
// Arrays hold a strip of points side by side, one row for each axis or for each other point.
#pragma once

#include <type_traits>

#include "cpu/kernels.h"
#include "cpu/simd/transpose.h"

namespace fastcal::cpu::FASTCAL_ISA {

// Four rows of three vectors, and what they are multiplied by, fill sixteen registers.
constexpr int kStripVectors = 3, kStrip = kStripVectors * kFloatLanes;
constexpr int kSquare = kStrip * kStrip;
constexpr int64_t kProductRun = 128;  // axes at a time, so that two strips stay in L1

// The points from `first`, in whole strips.
struct Span {
  int64_t first, count;
};

FASTCAL_INLINE Span span_of(int64_t index, int64_t block, int64_t count) {
  return {index * block, at_most(block, count - index * block)};
}

FASTCAL_INLINE Vec<float> multiply(Vec<float> a, Vec<float> b) { return a * b; }

// Each lane holds two 16-bit integers, whose two products are added.
FASTCAL_INLINE Vec<int32_t> multiply(Vec<int32_t> a, Vec<int32_t> b) {
#ifdef FASTCAL_X86
  using Words = VectorOf<long long, kVectorBytes>::Type;
  return Vec<int32_t>(FASTCAL_X86(madd_epi16)(Words(a), Words(b)));
#else
  const auto low = [](Vec<int32_t> x)
                       FASTCAL_LAMBDA { return Vec<int32_t>(Vec<uint32_t>(x) << 16) >> 16; };
  return low(a) * low(b) + (a >> 16) * (b >> 16);
#endif
}

template <class T, int Rows>
struct StripSums {
  Vec<T> sums[Rows][kStripVectors] = {};

  // Adds factors[row * Stride] times the strip to each row.
  template <int Stride>
  FASTCAL_INLINE void add(const T* factors, const T* strip) {
    FASTCAL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      const Vec<T> factor = factors[row * Stride] - Vec<T>{};
      FASTCAL_UNROLL
      for (int v = 0; v < kStripVectors; ++v)
        sums[row][v] += multiply(factor, load(strip + v * kFloatLanes));
    }
  }

  template <class Body>
  FASTCAL_INLINE void for_each(Body body) const {
    FASTCAL_UNROLL
    for (int index = 0; index < Rows * kStripVectors; ++index) {
      body(index * kFloatLanes, sums[index / kStripVectors][index % kStripVectors]);
    }
  }
};

// products[i][j] is that of point i of the strip `rows` and point j of the strip `columns`.
template <class T>
FASTCAL_APART void multiply_strips(const T* rows, const T* columns, int64_t dim, T* products) {
  // Integers are multiplied and added in two steps, which takes one more register.
  constexpr int kRows = std::is_integral_v<T> && kVectorBytes < 64 ? 3 : 4;
  constexpr int kAhead = 8;  // axes; the rows come from L2
  for (int64_t first_axis = 0; first_axis < dim; first_axis += kProductRun) {
    const int64_t length = at_most(kProductRun, dim - first_axis) * kStrip;
    for (int64_t row = 0; row < kStrip; row += kRows) {
      StripSums<T, kRows> sums;
#pragma GCC unroll 2
      for (int64_t at = 0; at < length; at += kStrip) {
        __builtin_prefetch(rows + at + row + kAhead * kStrip);
        sums.template add<1>(rows + at + row, columns + at);
      }
      T* out = products + row * kStrip;
      sums.for_each([&](int at, Vec<T> sum) FASTCAL_LAMBDA {
        store(out + at, first_axis == 0 ? sum : sum + load(out + at));
      });
    }
    rows += length;
    columns += length;
  }
}

// Turns over a square with a strip's side, whose rows begin at from(0), from(1), ... It stores the
// result's rows at to(0), to(1), ..., or adds them there.
template <bool Adds = false, class From, class To>
FASTCAL_INLINE void transpose_square(From from, To to) {
  for (int column = 0; column < kStrip; column += kFloatLanes) {
    // Some processors hold back every load until they know where the stores before it go.
    float* targets[kFloatLanes];
    FASTCAL_UNROLL
    for (int r = 0; r < kFloatLanes; ++r) targets[r] = to(column + r);
    FASTCAL_UNROLL
    for (int row = 0; row < kStrip; row += kFloatLanes) {
      Vec<float> part[kFloatLanes];
      FASTCAL_UNROLL
      for (int r = 0; r < kFloatLanes; ++r) part[r] = load(from(row + r) + column);
      transpose(part);
      FASTCAL_UNROLL
      for (int r = 0; r < kFloatLanes; ++r) {
        store(targets[r] + row, Adds ? load(targets[r] + row) + part[r] : part[r]);
      }
    }
  }
}

}  // namespace fastcal::cpu::FASTCAL_ISA
