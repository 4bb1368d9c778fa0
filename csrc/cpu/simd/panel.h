// A panel is kPanelRows points of a tile's first block against the points of its second.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/vector.h"

namespace fastcal::cpu::FASTCAL_ISA {

struct Panel {
  int64_t row;     // the first of its rows, among all points
  int64_t block;   // the second block
  int64_t begin;   // the first of its columns, in that block
  int64_t length;  // columns: a multiple of two vectors, and the stride of the panel's arrays
};

template <class T, class Body>
FASTCAL_INLINE void for_each_panel(const PointBlocks<T>& points, Tile tile, Body body) {
  constexpr int64_t kStep = 2 * kLanes<T>;
  const auto filled = [&](int64_t block) {
    return at_most(points.block, points.count - block * points.block);
  };
  const int64_t end = (filled(tile.second) + kStep - 1) / kStep * kStep;
  for (int64_t row = 0; row < filled(tile.first); row += kPanelRows) {
    const int64_t begin = tile.first == tile.second ? row / kStep * kStep : 0;
    body(Panel{tile.first * points.block + row, tile.second, begin, end - begin});
  }
}

template <class T>
FASTCAL_INLINE const T* panel_columns(const PointBlocks<T>& points, Panel panel, int64_t axis) {
  return points.by_axis + (panel.block * points.dim + axis) * points.block + panel.begin;
}

struct AddSquaredDifference {
  template <class V>
  FASTCAL_INLINE V operator()(V sum, V a, V b) const {
    return sum + (a - b) * (a - b);
  }
};

struct AddAbsoluteDifference {
  template <class V>
  FASTCAL_INLINE V operator()(V sum, V a, V b) const {
    return sum + magnitude(a - b);
  }
};

struct AddProduct {
  template <class V>
  FASTCAL_INLINE V operator()(V sum, V a, V b) const {
    return sum + a * b;
  }
};

// out[row][column] = the sum over axes, four rows by two vectors at a time.
template <class T, class Add>
void sum_over_axes(const PointBlocks<T>& points, Panel panel, T* out, Add add) {
  constexpr int kRows = 4, kVectors = 2;
  const int64_t dim = points.dim, block = points.block;
  for (int64_t first_axis = 0; first_axis < dim; first_axis += kAxisRun) {
    const int64_t axes = at_most(kAxisRun, dim - first_axis);
    const T* columns = panel_columns(points, panel, first_axis);
    for (int64_t row = 0; row < kPanelRows; row += kRows) {
      const T* rows = points.by_row + (panel.row + row) * dim + first_axis;
      for (int64_t column = 0; column < panel.length; column += kVectors * kLanes<T>) {
        Vec<T> sums[kRows][kVectors] = {};
        for (int64_t axis = 0; axis < axes; ++axis) {
          FASTCAL_UNROLL
          for (int r = 0; r < kRows; ++r) {
            const Vec<T> a = splat<Vec<T>>(rows[r * dim + axis]);
            FASTCAL_UNROLL
            for (int v = 0; v < kVectors; ++v) {
              sums[r][v] =
                  add(sums[r][v], a, load(columns + axis * block + column + v * kLanes<T>));
            }
          }
        }
        FASTCAL_UNROLL
        for (int r = 0; r < kRows; ++r) {
          FASTCAL_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            T* to = out + (row + r) * panel.length + column + v * kLanes<T>;
            store(to, first_axis == 0 ? sums[r][v] : sums[r][v] + load(to));
          }
        }
      }
    }
  }
}

// Squared distances, and infinity wherever the panel holds no pair i < j < count.
template <class T>
void panel_squares(const PointBlocks<T>& points, Panel panel, T* squares) {
  if (points.distance == Distance::kEuclidean) {
    sum_over_axes(points, panel, squares, AddSquaredDifference{});
  } else {
    sum_over_axes(points, panel, squares, AddAbsoluteDifference{});
    for (int64_t at = 0; at < kPanelRows * panel.length; ++at) squares[at] *= squares[at];
  }
  const int64_t first_column = panel.block * points.block + panel.begin;
  const int64_t filled = at_most(panel.length, points.count - first_column);
  for (int64_t row = 0; row < kPanelRows; ++row, squares += panel.length) {
    const int64_t skipped = at_most(panel.row + row + 1 - first_column, panel.length);
    for (int64_t column = 0; column < skipped; ++column) squares[column] = T(kInfinity);
    for (int64_t column = filled; column < panel.length; ++column) squares[column] = T(kInfinity);
  }
}

}  // namespace fastcal::cpu::FASTCAL_ISA
