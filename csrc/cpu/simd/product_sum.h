// One tile of the RBF sum by matrix products: see cpu/product_sum.cpp.
//
// Arrays hold a strip of points side by side, one row for each axis or for each other point.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/transpose.h"

namespace fastcal::cpu::FASTCAL_ISA {

// Four rows of three vectors, and what they are multiplied by, fill sixteen registers.
constexpr int kStripVectors = 3, kStrip = kStripVectors * kFloatLanes;
constexpr int64_t kProductRun = 128;  // axes at a time, so that two strips stay in L1

struct ProductSums {
  Vec<float> sums[kProductRows][kStripVectors] = {};

  // Adds factors[row * Stride] times the strip to each row.
  template <int Stride>
  FASTCAL_INLINE void add(const float* factors, const float* strip) {
    FASTCAL_UNROLL
    for (int row = 0; row < kProductRows; ++row) {
      const Vec<float> factor = splat<Vec<float>>(factors[row * Stride]);
      FASTCAL_UNROLL
      for (int v = 0; v < kStripVectors; ++v)
        sums[row][v] += factor * load(strip + v * kFloatLanes);
    }
  }

  template <class Body>
  FASTCAL_INLINE void for_each(Body body) const {
    FASTCAL_UNROLL
    for (int index = 0; index < kProductRows * kStripVectors; ++index) {
      body(index * kFloatLanes, sums[index / kStripVectors][index % kStripVectors]);
    }
  }
};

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

// The points from `first`, in whole strips.
struct Span {
  int64_t first, count;
};

FASTCAL_INLINE const float* strip_at(const ProductSumWork& work, int64_t first) {
  return work.tails + first * work.axes;
}

// products[i][j] = t_i . t_j, for the strip of points j from `column`.
FASTCAL_APART inline void multiply_tails(const ProductSumWork& work, Span rows, int64_t column,
                                         float* products) {
  for (int64_t first_axis = 0; first_axis < work.dim; first_axis += kProductRun) {
    const int64_t length = at_most(kProductRun, work.dim - first_axis) * kStrip;
    const float* columns = strip_at(work, column) + first_axis * kStrip;
    for (int64_t strip = 0; strip < rows.count; strip += kStrip) {
      const float* factors = strip_at(work, rows.first + strip) + first_axis * kStrip;
      for (int64_t row = 0; row < kStrip; row += kProductRows) {
        ProductSums sums;
#pragma GCC unroll 2
        for (int64_t at = 0; at < length; at += kStrip)
          sums.add<1>(factors + row + at, columns + at);
        float* out = products + (strip + row) * kStrip;
        sums.for_each([&](int at, Vec<float> sum) FASTCAL_LAMBDA {
          store(out + at, first_axis == 0 ? sum : sum + load(out + at));
        });
      }
    }
  }
}

// Turns over a square with a strip's side, whose rows begin at row_at(0), row_at(1), ...
template <class RowAt>
FASTCAL_INLINE void transpose_square(RowAt row_at, float* to) {
  for (int row = 0; row < kStrip; row += kFloatLanes) {
    for (int column = 0; column < kStrip; column += kFloatLanes) {
      Vec<float> part[kFloatLanes];
      FASTCAL_UNROLL
      for (int r = 0; r < kFloatLanes; ++r) part[r] = load(row_at(row + r) + column);
      transpose(part);
      FASTCAL_UNROLL
      for (int r = 0; r < kFloatLanes; ++r) store(to + (column + r) * kStrip + row, part[r]);
    }
  }
}

// One pair by differences, in double. It moves point i too, unless the tile is on the diagonal.
FASTCAL_APART inline double add_aligned_pair(const ProductSumWork& work, int64_t i, int64_t j) {
  if (i == j) return 0;
  const float *a = work.points + i * work.dim, *b = work.points + j * work.dim;
  const auto residual = [&](int64_t point, int64_t axis) {
    return (axis == work.labels[point]) - double{work.points[point * work.dim + axis]};
  };
  double square = 0, product = 0;
  for (int64_t axis = 0; axis < work.dim; ++axis) {
    square += (double{a[axis]} - b[axis]) * (double{a[axis]} - b[axis]);
    product += residual(i, axis) * residual(j, axis);
  }
  const double kernel = exp(square * work.decay), pull = kernel * product * (-2 * work.decay);
  const auto move = [&](int64_t target, int64_t source) {
    double* descent = work.descent + target / kStrip * kStrip * work.axes + target % kStrip;
    const float *own = work.points + target * work.dim, *other = work.points + source * work.dim;
    for (int64_t axis = 0; axis < work.dim; ++axis) {
      descent[axis * kStrip] +=
          kernel * residual(source, axis) + pull * (double{own[axis]} - other[axis]);
    }
  };
  if (work.descent) move(j, i);
  if (work.descent && i / work.block != j / work.block) move(i, j);
  return kernel * product;
}

// For two strips: turns the tails' products into pulls, writes the kernels, and sums the terms.
FASTCAL_APART inline double apply_rbf(const ProductSumWork& work, int64_t row, int64_t column,
                                      float* kernels, float* pulls) {
  using V = Vec<float>;
  const float *row_tails = strip_at(work, row), *column_tails = strip_at(work, column);
  const int32_t *row_labels = work.labels + row, *column_labels = work.labels + column;
  transpose_square([&](int j) FASTCAL_LAMBDA { return row_tails + column_labels[j] * kStrip; },
                   kernels);
  int16_t aligned[kStrip * kStrip], aligned_count = 0;
  V largest{};
  for (int at = 0; at < kStrip * kStrip; at += kFloatLanes)
    largest = at_least(largest, load(pulls + at));
  for (int at = 0; lane_bits<float>(largest > work.product_limit) && at < kStrip * kStrip; ++at) {
    if (pulls[at] > work.product_limit) aligned[aligned_count++] = int16_t(at);
  }
  const float decay = work.decay;
  const float *hits = work.hits + row, *misses = work.misses + row, *norms = work.norms + row;
  for (int j = 0; j < kStrip; j += kFloatLanes) {
    const V hit = load(work.hits + column + j), miss = load(work.misses + column + j);
    const V norm = load(work.norms + column + j);
    const Vec<int32_t> label = load(column_labels + j);
    for (int i = 0, at = j; i < kStrip; ++i, at += kStrip) {
      // Each tail at the other's label. Both are 0 if the labels are the same.
      const V at_row_label = load(column_tails + row_labels[i] * kStrip + j);
      const V at_column_label = load(kernels + at), product = load(pulls + at);
      const auto same = label == row_labels[i];
      const V hit_there = same ? hit : at_row_label, miss_there = same ? miss : -at_row_label;
      // The part of the squared distance on the two labels' axes, less what `product` holds of it.
      const V on_labels = same ? (hit - hits[i]) * (hit - hits[i])
                               : hits[i] * (hits[i] - hit_there - hit_there) +
                                     hit * (hit - at_column_label - at_column_label);
      const V square = on_labels + ((norm + norms[i]) - 2 * product);
      store(kernels + at, at_least(square, V{}) * decay);
      store(pulls + at, product + misses[i] * miss_there - miss * at_column_label);
    }
  }
  if (row == column) {
    for (int i = 0; i < kStrip; ++i) kernels[i * kStrip + i] = -float(kInfinity);
  }
  double total = 0;
  for (int index = 0; index < aligned_count; ++index) {
    const int at = aligned[index];
    kernels[at] = -float(kInfinity);
    total += add_aligned_pair(work, row + at / kStrip, column + at % kStrip);
  }
  V sum{};
  for (int at = 0; at < kStrip * kStrip; at += kFloatLanes) {
    const V kernel = exponential(load(kernels + at)), term = kernel * load(pulls + at);
    sum += term;
    store(kernels + at, kernel);
    store(pulls + at, term * (-2 * decay));
  }
  return total + reduce_lanes<float>(sum, Sum{});
}

// Adds what the `sources` do to the strip of points from `target`. It overwrites `kernels`.
// `by_label` is a strip of zeros, and is left so.
FASTCAL_APART inline void descend(const ProductSumWork& work, Span sources, int64_t target,
                                  float* kernels, const float* pulls, float* by_label) {
  Vec<float> pull_sums[kStripVectors] = {};
  for (int64_t i = 0; i < sources.count; ++i) {
    const float hit = work.hits[sources.first + i], miss = work.misses[sources.first + i];
    float* on_label = by_label + work.labels[sources.first + i] * kStrip;
    FASTCAL_UNROLL
    for (int v = 0; v < kStripVectors; ++v) {
      const int64_t j = v * kFloatLanes, at = i * kStrip + j;
      const Vec<float> kernel = load(kernels + at), pull = load(pulls + at);
      store(on_label + j, load(on_label + j) + (kernel * miss - pull * hit));
      store(kernels + at, kernel + pull);
      pull_sums[v] += pull;
    }
  }
  for (int v = 0; v < kStripVectors; ++v) {
    add_widened(work.pull_sums + target + v * kFloatLanes, pull_sums[v]);
  }
  for (int64_t first = 0; first < work.axes * kStrip; first += kProductRows * kStrip) {
    double* descent = work.descent + target * work.axes + first;
    for (int at = 0; at < kProductRows * kStrip; at += 8) __builtin_prefetch(descent + at, 1);
    ProductSums sums;
    for (int64_t strip = 0; strip < sources.count; strip += kStrip) {
      const float* factors = strip_at(work, sources.first + strip) + first;
      const float* weights = kernels + strip * kStrip;
#pragma GCC unroll 2
      for (int i = 0; i < kStrip; ++i) sums.add<kStrip>(factors + i, weights + i * kStrip);
    }
    sums.for_each([&](int at, Vec<float> sum) FASTCAL_LAMBDA {
      add_widened(descent + at, load(by_label + first + at) - sum);
      store(by_label + first + at, Vec<float>{});
    });
  }
}

// A tile on the diagonal takes its pairs in both orders, and so moves only its columns.
inline double product_sum(const ProductSumWork& work, Tile tile, float* scratch) {
  [[maybe_unused]] const FlushTinyResults flush;
  const auto span = [&](int64_t block) {
    return Span{block * work.block, at_most(work.block, work.count - block * work.block)};
  };
  const Span rows = span(tile.first), columns = span(tile.second);
  const bool moves_rows = work.descent && tile.first != tile.second;
  const int64_t strip_size = work.block * kStrip, tile_size = work.block * work.block;
  float *kernels = scratch, *pulls = kernels + strip_size;
  float *turned_kernels = pulls + strip_size, *turned_pulls = turned_kernels + tile_size;
  float* by_label = turned_pulls + tile_size;
  double total = 0;
  for (int64_t j = 0; j < columns.count; j += kStrip) {
    multiply_tails(work, rows, columns.first + j, pulls);
    for (int64_t i = 0; i < rows.count; i += kStrip) {
      float *kernel = kernels + i * kStrip, *pull = pulls + i * kStrip;
      total += apply_rbf(work, rows.first + i, columns.first + j, kernel, pull);
      if (!moves_rows) continue;
      const int64_t place = i * work.block + j * kStrip;
      transpose_square([&](int r) FASTCAL_LAMBDA { return kernel + r * kStrip; },
                       turned_kernels + place);
      transpose_square([&](int r) FASTCAL_LAMBDA { return pull + r * kStrip; },
                       turned_pulls + place);
    }
    if (work.descent) descend(work, rows, columns.first + j, kernels, pulls, by_label);
  }
  for (int64_t i = 0; moves_rows && i < rows.count; i += kStrip) {
    descend(work, columns, rows.first + i, turned_kernels + i * work.block,
            turned_pulls + i * work.block, by_label);
  }
  return tile.first == tile.second ? total : 2 * total;
}

}  // namespace fastcal::cpu::FASTCAL_ISA
