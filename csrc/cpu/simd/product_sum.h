// One tile of the RBF sum by matrix products: see cpu/product_sum.cpp.
//
// With s for a stored row, a pair's term is kernel r_i . r_j, and its pull is that over the squared
// bandwidth. Point i moves point j by kernel r_i + pull (z_j - z_i). That is (kernel + pull) s_i,
// plus pull z_j, plus a number on i's label: -pull if i is a hit, and otherwise the kernel.
#pragma once

#include "cpu/simd/strips.h"

namespace fastcal::cpu::FASTCAL_ISA {

FASTCAL_INLINE void add_widened(double* to, Vec<float> value) {
  struct Halves {
    Vec<double> low, high;
  };
  using Wide = VectorOf<double, 2 * kVectorBytes>::Type;
  const Wide wide = __builtin_convertvector(value, Wide);
  Halves halves;
  __builtin_memcpy(&halves, &wide, sizeof halves);
  store(to, load(to) + halves.low);
  store(to + kLanes<double>, load(to + kLanes<double>) + halves.high);
}

FASTCAL_INLINE const float* strip_at(const ProductSumWork& work, int64_t first) {
  return work.rows + first * work.dim;
}

// One pair by differences, in double. It moves point i too, unless both are in one strip.
FASTCAL_APART inline double add_aligned_pair(const ProductSumWork& work, int64_t i, int64_t j) {
  const auto point = [&](int64_t index) { return work.points + work.sources[index] * work.dim; };
  const float *a = point(i), *b = point(j);
  double square = 0, product = 0;
#pragma omp simd reduction(+ : square, product)
  for (int64_t axis = 0; axis < work.dim; ++axis) {
    square += (double{a[axis]} - b[axis]) * (double{a[axis]} - b[axis]);
    product += double{a[axis]} * b[axis];
  }
  product += double(work.places[i] == work.places[j]) - a[work.places[j] / kStrip] -
             b[work.places[i] / kStrip];
  const double kernel = exp(-0.5 * square * work.rate), pull = kernel * product * work.rate;
  const auto move = [&](int64_t target, int64_t source) {
    double* descent = work.descent + target / kStrip * kStrip * work.dim + target % kStrip;
    const float *own = point(target), *other = point(source);
    for (int64_t axis = 0; axis < work.dim; ++axis) {
      descent[axis * kStrip] += pull * (double{own[axis]} - other[axis]) - kernel * other[axis];
    }
    descent[work.places[source]] += kernel;
  };
  const bool is_mutual = i / kStrip != j / kStrip;
  if (work.descent) move(j, i);
  if (work.descent && is_mutual) move(i, j);
  return (1 + is_mutual) * kernel * product;
}

// The pairs of two strips, as arrays [row][column].
struct StripPair {
  int64_t row, column;
  float* weights;  // s_i . s_j at first, and kernel + pull in the end
  float* turned;   // for the latter as [column][row]; null if only the columns are to move
  float *row_labels, *column_labels;  // [dim][strip], added to; the former only with `turned`
  Vec<float>* row_terms;              // [row], added to
};

// Takes out the pairs whose product may have too few digits, and returns the sum of their terms.
// The points' own product bounds the parts of s_i . s_j, unless they were centred.
FASTCAL_APART inline double add_aligned_pairs(const ProductSumWork& work, const StripPair& pair,
                                              float* exponents) {
  double total = 0;
  for (int64_t i = pair.row; i < pair.row + kStrip; ++i, exponents += kStrip) {
    uint64_t aligned = 0;
    FASTCAL_UNROLL
    for (int j = 0; j < kStrip; j += kFloatLanes) {
      Vec<float> bound = work.lengths[i] * load(work.lengths + pair.column + j);
      const Vec<float> squares = work.half_squares[i] + load(work.half_squares + pair.column + j);
      if (!work.offsets) bound = at_most(bound, load(exponents + j) + squares);
      aligned |= lane_bits<float>(bound > work.product_limit) << j;
    }
    for (; aligned; aligned &= aligned - 1) {
      const int j = __builtin_ctzll(aligned);
      exponents[j] = -float(kInfinity);
      if (i != pair.column + j) total += add_aligned_pair(work, i, pair.column + j);
    }
  }
  return total;
}

// Writes -|z_i - z_j|^2 / 2 to `exponents`, and turns the products into r_i . r_j. A row's entry at
// the other's label belongs to the first if the other is a hit, and else to the second.
template <bool RowsHit, bool ColumnsHit, bool IsCentred>
FASTCAL_APART void add_labels(const ProductSumWork& work, const StripPair& pair, float* exponents) {
  using V = Vec<float>;
  const float *rows = strip_at(work, pair.row), *columns = strip_at(work, pair.column);
  const uint32_t *row_places = work.places + pair.row, *column_places = work.places + pair.column;
  const float* row_squares = work.half_squares + pair.row;
  const float* row_offsets = IsCentred ? work.offsets + pair.row : nullptr;
  float* products = pair.weights;
  transpose_square([&](int j) FASTCAL_LAMBDA { return rows + column_places[j]; },
                   [&](int i) FASTCAL_LAMBDA { return exponents + i * kStrip; });
  V column_square[kStripVectors], column_offset[kStripVectors];
  Vec<uint32_t> column_place[kStripVectors];
  FASTCAL_UNROLL
  for (int v = 0; v < kStripVectors; ++v) {
    column_square[v] = load(work.half_squares + pair.column + v * kFloatLanes);
    column_place[v] = load(column_places + v * kFloatLanes);
    if (IsCentred) column_offset[v] = load(work.offsets + pair.column + v * kFloatLanes);
  }
  for (int64_t i = 0; i < kStrip; ++i) {
    const uint32_t place = row_places[i];
    const float row_square = row_squares[i], row_offset = IsCentred ? row_offsets[i] : 0;
    FASTCAL_UNROLL
    for (int v = 0; v < kStripVectors; ++v) {
      const int64_t j = v * kFloatLanes, at = i * kStrip + j;
      const V at_row_label = load(columns + place + j);
      const V at_column_label = load(exponents + at);
      const V same = column_place[v] == place ? splat<V>(1) : V{};
      V exponent = load(products + at), product = exponent;
      RowsHit ? exponent -= at_row_label : product += at_row_label;
      ColumnsHit ? exponent -= at_column_label : product += at_column_label;
      if (IsCentred) product += column_offset[v] + row_offset;
      if (!RowsHit && !ColumnsHit) product += same;
      exponent -= (RowsHit && ColumnsHit ? column_square[v] - same : column_square[v]) + row_square;
      store(exponents + at, exponent);
      if (!RowsHit || !ColumnsHit) store(products + at, product);
    }
  }
}

// Replaces each x by exp(rate x), to within 2e-7, or by 0 below the normal range. That takes a
// third fewer steps than `exponential`. Each step runs over several vectors, to hide its latency.
FASTCAL_APART inline void exponentiate(float* values, double rate) {
  using V = Vec<float>;
  constexpr int kChains = 4, kBias = Number<float>::kBias;
  // Adding this rounds to an integer and leaves the biased exponent in the low bits.
  constexpr float kRounder = 0x1.8p23f + kBias;
  constexpr float kPowerOfTwo[] = {1,
                                   0.693147004f,
                                   0.240222424f,
                                   0.0555073395f,
                                   0.00967153348f,
                                   0.00132647005f};  // minimax, within 1 / 2 of 0
  const float to_bits = float(rate / kLn2);
  const V lowest = splat<V>(-kBias / to_bits);
  for (int at = 0; at < kSquare; at += kChains * kFloatLanes) {
    V rounded[kChains], rest[kChains], power[kChains];
    FASTCAL_UNROLL
    for (int c = 0; c < kChains; ++c) {
      const V x = at_least(load(values + at + c * kFloatLanes), lowest);
      rounded[c] = x * to_bits + kRounder;
      rest[c] = x * to_bits - (rounded[c] - kRounder);
      power[c] = splat<V>(kPowerOfTwo[5]);
    }
    FASTCAL_UNROLL
    for (int degree = 4; degree >= 0; --degree) {
      FASTCAL_UNROLL
      for (int c = 0; c < kChains; ++c) power[c] = power[c] * rest[c] + kPowerOfTwo[degree];
    }
    FASTCAL_UNROLL
    for (int c = 0; c < kChains; ++c) {
      const V whole = bit_cast<V>(bit_cast<BitsOf<V>>(rounded[c]) << Number<float>::kMantissaBits);
      store(values + at + c * kFloatLanes, power[c] * whole);
    }
  }
}

// Sums the terms, writes the weights, and adds to the labels' axes. It overwrites `kernels`.
template <bool RowsHit, bool ColumnsHit>
FASTCAL_APART void weigh(const ProductSumWork& work, const StripPair pair, float* kernels) {
  using V = Vec<float>;
  const uint32_t *row_places = work.places + pair.row, *column_places = work.places + pair.column;
  const float rate = float(work.rate);
  V column_terms[kStripVectors] = {};
  for (int64_t i = 0; i < kStrip; ++i) {
    float* on_label = pair.column_labels + row_places[i];
    V row_terms;
    FASTCAL_UNROLL
    for (int v = 0; v < kStripVectors; ++v) {
      const int64_t j = v * kFloatLanes, at = i * kStrip + j;
      const V kernel = load(kernels + at), term = kernel * load(pair.weights + at);
      const V minus_pull = term * -rate;
      column_terms[v] += term;
      row_terms = v == 0 ? term : row_terms + term;
      store(pair.weights + at, kernel - minus_pull);
      store(on_label + j, load(on_label + j) + (RowsHit ? minus_pull : kernel));
      if (ColumnsHit) store(kernels + at, minus_pull);
    }
    if (pair.row != pair.column) pair.row_terms[i] += row_terms;
  }
  FASTCAL_UNROLL
  for (int v = 0; v < kStripVectors; ++v) {
    add_widened(work.term_sums + pair.column + v * kFloatLanes, column_terms[v]);
  }
  if (!pair.turned) return;
  transpose_square([&](int i) FASTCAL_LAMBDA { return pair.weights + i * kStrip; },
                   [&](int j) FASTCAL_LAMBDA { return pair.turned + j * kStrip; });
  transpose_square<true>([&](int i) FASTCAL_LAMBDA { return kernels + i * kStrip; },
                         [&](int j) FASTCAL_LAMBDA { return pair.row_labels + column_places[j]; });
}

// Returns the terms of the pairs that went by differences.
template <bool RowsHit, bool ColumnsHit, bool IsCentred = false>
double apply_rbf(const ProductSumWork& work, const StripPair& pair) {
  alignas(kVectorBytes) float kernels[kSquare];
  multiply_strips(strip_at(work, pair.row), strip_at(work, pair.column), work.dim, pair.weights);
  add_labels<RowsHit, ColumnsHit, IsCentred>(work, pair, kernels);
  const bool may_align =
      work.longest[pair.row / kStrip] * work.longest[pair.column / kStrip] > work.product_limit;
  const double total = may_align ? add_aligned_pairs(work, pair, kernels) : 0;
  if (pair.row == pair.column) {
    for (int i = 0; i < kStrip; ++i) kernels[i * kStrip + i] = -float(kInfinity);
  }
  exponentiate(kernels, work.rate);
  weigh<RowsHit, ColumnsHit>(work, pair, kernels);
  return total;
}

// Adds `Axes` axes of what the sources do to a strip, and of `by_label`, which it clears.
template <int Axes>
FASTCAL_INLINE void descend_axes(const ProductSumWork& work, Span sources, int64_t first_axis,
                                 const float* weights, float* by_label, double* descent) {
  const int64_t first = first_axis * kStrip;
  for (int at = 0; at < Axes * kStrip; at += 8) __builtin_prefetch(descent + first + at, 1);
  StripSums<float, Axes> sums;
  for (int64_t strip = 0; strip < sources.count; strip += kStrip, weights += kSquare) {
    const float* factors = strip_at(work, sources.first + strip) + first;
#pragma GCC unroll 2
    for (int i = 0; i < kStrip; ++i) sums.template add<kStrip>(factors + i, weights + i * kStrip);
  }
  sums.for_each([&](int at, Vec<float> sum) FASTCAL_LAMBDA {
    add_widened(descent + first + at, load(by_label + first + at) + sum);
    store(by_label + first + at, Vec<float>{});
  });
}

// Adds what the `sources` do to the strip of points from `target`.
FASTCAL_APART inline void descend(const ProductSumWork& work, Span sources, int64_t target,
                                  const float* weights, float* by_label) {
  for (int j = 0; work.offsets && j < kStrip; j += kFloatLanes) {
    Vec<float> kernels{};  // centred points are no hits, so their labels hold only these
    for (int64_t axis = 0; axis < work.dim; ++axis) kernels += load(by_label + axis * kStrip + j);
    add_widened(work.kernel_sums + target + j, kernels);
  }
  double* descent = work.descent + target * work.dim;
  // Any number of axes from 6 on is some threes and some fours.
  int64_t axis = 0;
  for (; (work.dim - axis) % 4; axis += 3) {
    descend_axes<3>(work, sources, axis, weights, by_label, descent);
  }
  for (; axis < work.dim; axis += 4)
    descend_axes<4>(work, sources, axis, weights, by_label, descent);
}

// A strip with itself takes its pairs in both orders, and so moves only its columns.
inline double product_sum(const ProductSumWork& work, Tile tile, float* scratch) {
  [[maybe_unused]] const FlushTinyResults flush;
  const Span rows = span_of(tile.first, work.block, work.count);
  const Span columns = span_of(tile.second, work.block, work.count);
  const bool is_diagonal = tile.first == tile.second;
  float *weights = scratch, *turned = weights + work.block * kStrip;
  float* column_labels = turned + work.block * work.block;
  float* row_labels = column_labels + kStrip * work.dim;
  Vec<float> row_terms[kProductBlocks.largest] = {};
  double total = 0;
  for (int64_t j = 0; j < columns.count; j += kStrip) {
    const int64_t column = columns.first + j;
    const Span sources{rows.first, is_diagonal ? j + kStrip : rows.count};
    for (int64_t i = 0; i < sources.count; i += kStrip) {
      const int64_t row = rows.first + i;
      const bool moves_rows = work.descent && row != column;
      const StripPair pair{row,
                           column,
                           weights + i * kStrip,
                           moves_rows ? turned + i * work.block + j * kStrip : nullptr,
                           moves_rows ? row_labels + i * work.dim : nullptr,
                           column_labels,
                           row_terms + i};
      total += column < work.hits ? apply_rbf<true, true>(work, pair)
               : row < work.hits  ? apply_rbf<true, false>(work, pair)
               : work.offsets     ? apply_rbf<false, false, true>(work, pair)
                                  : apply_rbf<false, false>(work, pair);
    }
    if (work.descent) descend(work, sources, column, weights, column_labels);
  }
  for (int64_t i = 0; i < rows.count; ++i) {
    work.term_sums[rows.first + i] += reduce_lanes<float>(row_terms[i], Sum{});
  }
  for (int64_t i = 0; work.descent && i < rows.count; i += kStrip) {
    const int64_t skipped = is_diagonal ? i + kStrip : 0;
    descend(work, {columns.first + skipped, columns.count - skipped}, rows.first + i,
            turned + i * work.block + skipped * kStrip, row_labels + i * work.dim);
  }
  return total;
}

}  // namespace fastcal::cpu::FASTCAL_ISA
