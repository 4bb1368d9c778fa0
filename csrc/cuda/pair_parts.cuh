// What the blocks of a kernel sum leave behind, and adding it up in a fixed order.
#pragma once

#include "cuda/pair_sum.cuh"

namespace fastcal::cuda {

template <class T>
struct PairParts {
  int64_t per_set;
  double *sums, *square_sums;  // [batch][per_set]; the latter only for kSmoothed
  int64_t splits;              // of the columns
  T* per_point;                // [batch][splits][count][dim] or null, in the kernel's unit

  // The whole block must call it.
  FASTCAL_DEVICE void store(int64_t part, double sum, double squares, int threads) const {
    sum = reduce_group(sum, threads, Sum{});
    if (threadIdx.x == 0) sums[part] = sum;
    if (!square_sums) return;
    squares = reduce_group(squares, threads, Sum{});
    if (threadIdx.x == 0) square_sums[part] = squares;
  }
};

// Deals each of a set's `strips` of rows out to several blocks, enough to fill the device.
template <class T>
PairParts<T> allocate_parts(const Launcher& launcher, const PairSum<T>& sum, int64_t strips,
                            int64_t column_tiles, int64_t blocks_per_split) {
  constexpr int64_t kSpareElements = 1 << 23;
  const int64_t size = sum.points.batch * sum.points.count * sum.points.dim;
  const int64_t affordable =
      sum.per_point ? std::max<int64_t>(kSpareElements / (size + 1), 4) : kFullGrid;
  const int64_t splits =
      grid_for(column_tiles, std::min(ceil_div(kFullGrid, blocks_per_split), affordable));
  const int64_t parts = sum.points.batch * strips * splits;
  return {strips * splits, launcher.allocate<double>(parts),
          sum.wanted == PerPoint::kSmoothed ? launcher.allocate<double>(parts) : nullptr, splits,
          sum.per_point ? launcher.allocate<T>(splits * size) : nullptr};
}

// Writes the sum's totals, and its values for each point if the parts have any.
template <class T>
void gather(const Launcher&, const PairSum<T>&, const PairParts<T>&);

}  // namespace fastcal::cuda
