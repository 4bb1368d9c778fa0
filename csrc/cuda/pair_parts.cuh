// What the blocks of a kernel sum leave behind, and adding it up in a fixed order.
#pragma once

#include "cuda/pair_sum.cuh"

namespace fastcal::cuda {

// A set's rows are cut into strips, which are numbered through the whole batch. Each strip's
// columns are dealt out to `splits` blocks, and each of those leaves a part.
template <class T>
struct PairParts {
  int64_t strips_per_set, splits;
  double *sums, *square_sums;  // [all strips][splits]; the latter only for kSmoothed
  // [strips][splits][strip_rows][dim] or null, in the kernel's unit, for the strips being summed.
  T* per_point = nullptr;
  int64_t strip_rows = 0, first_strip = 0, strips = 0;

  // The whole block must call it.
  FASTCAL_DEVICE void store(int64_t part, double sum, double squares, int threads) const {
    sum = reduce_group(sum, threads, Sum{});
    if (threadIdx.x == 0) sums[part] = sum;
    if (!square_sums) return;
    squares = reduce_group(squares, threads, Sum{});
    if (threadIdx.x == 0) square_sums[part] = squares;
  }
};

// For launches of `strips` strips, each part of which takes `chunks` blocks, and that fill the
// device.
template <class T>
PairParts<T> allocate_parts(const Launcher& launcher, const PairSum<T>& sum, int64_t strip_rows,
                            int64_t tile_columns, int64_t strips, int64_t chunks) {
  constexpr int64_t kSpareElements = 1 << 23;
  const Points<T>& points = sum.points;
  const int64_t per_set = std::max<int64_t>(ceil_div(points.count, strip_rows), 1);
  const int64_t rows = std::min(strip_rows, points.count);
  const int64_t size = sum.per_point ? strips * rows * points.dim : 0;
  const int64_t affordable = std::max<int64_t>(kSpareElements / (size + 1), 4);
  const int64_t splits = grid_for(ceil_div(points.count, tile_columns),
                                  std::min(ceil_div(kFullGrid, strips * chunks), affordable));
  const int64_t parts = points.batch * per_set * splits;
  return {per_set,
          splits,
          launcher.allocate<double>(parts),
          sum.wanted == PerPoint::kSmoothed ? launcher.allocate<double>(parts) : nullptr,
          sum.per_point ? launcher.allocate<T>(splits * size) : nullptr,
          rows,
          0,
          strips};
}

// Writes the values for each point of the parts' strips, and after the last strips the totals.
template <class T>
void gather(const Launcher&, const PairSum<T>&, const PairParts<T>&);

}  // namespace fastcal::cuda
