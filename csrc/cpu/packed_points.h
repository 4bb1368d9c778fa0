#pragma once

#include <algorithm>

#include "cpu/pair_plan.h"

namespace fastcal::cpu {

struct RowsOnly {};  // leaves `by_axis` to a later fill_axes

// Owns a copy of [count, dim] values, times `scale`, laid out as PointBlocks and padded with 0.
template <class T>
class PackedPoints {
 public:
  template <class Source>
  PackedPoints(const Source* values, int64_t count, int64_t dim, T scale, const PairPlan& plan,
               Distance distance, RowsOnly)
      : by_row_(plan.blocks * plan.block * dim + kWidestVector),
        by_axis_(plan.blocks * plan.block * dim),
        view_{by_row_.data(), by_axis_.data(), count, dim, plan.block, distance} {
    const int64_t size = plan.block * dim, filled = count * dim;
    T* rows = by_row_.data();
    parallel_tasks(plan.blocks, plan.threads, [&](int64_t block, int) {
      const T factor = scale;  // which no store can alias
      const int64_t end = std::min((block + 1) * size, filled);
      for (int64_t i = block * size; i < end; ++i) rows[i] = T(values[i]) * factor;
    });
    std::fill(rows + filled, rows + plan.blocks * size + kWidestVector, T(0));
  }

  template <class Source>
  PackedPoints(const Source* values, int64_t count, int64_t dim, T scale, const PairPlan& plan,
               Distance distance = Distance::kEuclidean)
      : PackedPoints(values, count, dim, scale, plan, distance, RowsOnly{}) {
    fill_axes(plan);
  }

  void fill_axes(const PairPlan& plan) {
    parallel_tasks(plan.blocks, plan.threads, [&](int64_t block, int) {
      const int64_t dim = view_.dim, start = block * plan.block * dim;
      T *rows = &by_row_[start], *axes = &by_axis_[start];
      for (int64_t axis = 0; axis < dim; ++axis) {
        for (int64_t i = 0; i < plan.block; ++i) axes[axis * plan.block + i] = rows[i * dim + axis];
      }
    });
  }

  const PointBlocks<T>& view() const { return view_; }

 private:
  Buffer<T> by_row_, by_axis_;
  PointBlocks<T> view_;
};

}  // namespace fastcal::cpu
