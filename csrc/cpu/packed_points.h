#pragma once

#include <algorithm>

#include "cpu/pair_plan.h"

namespace fastcal::cpu {

// Owns a copy of [count, dim] values, times `scale`, laid out as PointBlocks and padded with 0.
template <class T>
class PackedPoints {
 public:
  template <class Source>
  PackedPoints(const Source* values, int64_t count, int64_t dim, T scale, const PairPlan& plan,
               Distance distance = Distance::kEuclidean)
      : by_row_(plan.blocks * plan.block * dim),
        by_axis_(plan.blocks * plan.block * dim),
        view_{by_row_.data(), by_axis_.data(), count, dim, plan.block, distance} {
    parallel_tasks(plan.blocks, plan.threads, [&](int64_t block, int) {
      const int64_t size = plan.block * dim, start = block * size;
      const int64_t filled = std::min(size, count * dim - start);
      T *rows = &by_row_[start], *axes = &by_axis_[start];
      for (int64_t i = 0; i < filled; ++i) rows[i] = T(values[start + i]) * scale;
      std::fill(rows + filled, rows + size, T(0));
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
