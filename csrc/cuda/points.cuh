// Sets of points on the device.
#pragma once

#include "cuda/collective.cuh"

namespace fastcal::cuda {

template <class T>
struct Points {
  const T* values;  // [batch, count, dim]
  int64_t batch, count, dim;
  const bool* counted = nullptr;  // [count], or null if all rows count
  const bool* is_done = nullptr;  // if this is true on the device, a kernel has nothing to do

  // The set of the batch with this index, which is then the one that `at` reads.
  FASTCAL_DEVICE Points select(int64_t index) const {
    return {values + index * count * dim, 1, count, dim, counted, is_done};
  }

  // 0 outside the array, which adds nothing to a distance or a product.
  FASTCAL_DEVICE T at(int64_t index, int64_t axis) const {
    return index < count && axis < dim ? values[index * dim + axis] : T(0);
  }

  FASTCAL_DEVICE bool counts(int64_t index) const {
    return index < count && (!counted || counted[index]);
  }

  FASTCAL_DEVICE bool are_skipped() const { return is_done && *is_done; }
};

template <class T>
Points<T> points_of(const PointBatch& shape, const void* values) {
  return {static_cast<const T*>(values), shape.batch, shape.count, shape.dim};
}

// Past this many pairs, they are stored a panel at a time. A build for tests sets it low.
#ifndef FASTCAL_PANEL_PAIRS
#define FASTCAL_PANEL_PAIRS (1 << 23)
#endif

}  // namespace fastcal::cuda
