// The step of a radix select that turns a histogram into one more digit of the lower median.
#pragma once

#include "cuda/collective.cuh"

namespace fastcal::cuda {

using Count = unsigned long long;

template <class Key>
struct Selection {
  Key prefix;  // the median's digits so far; 0 to the end if there is no median
  Count rank;  // its place among the keys that have them
};

// Adds a digit at `shift` to a selection in shared memory. The threads of a block bring consecutive
// runs of the bins.
template <class Key, int Run>
FASTCAL_DEVICE void choose_digit(const Count (&run)[Run], bool is_first, int shift,
                                 Selection<Key>& selection) {
  __shared__ Count by_warp[kBlock / kWarp];
  Count before = 0, total = 0;
  FASTCAL_UNROLL
  for (int i = 0; i < Run; ++i) total += run[i];
  // An exclusive scan: a butterfly within the warp, then the warps before it.
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const Count other = __shfl_xor_sync(kWholeWarp, total, distance);
    if (threadIdx.x & distance) before += other;
    total += other;
  }
  if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = total;
  Count rank = selection.rank;
  __syncthreads();  // by_warp is full, and the rank has been read
  total = 0;
  for (unsigned warp = 0; warp < kBlock / kWarp; ++warp) {
    if (warp < threadIdx.x / kWarp) before += by_warp[warp];
    total += by_warp[warp];
  }
  if (is_first) rank = (total - 1) / 2;
  FASTCAL_UNROLL
  for (int i = 0; i < Run; before += run[i++]) {
    if (rank < before || rank - before >= run[i]) continue;
    selection.prefix |= Key(threadIdx.x * Run + i) << shift;
    selection.rank = rank - before;
  }
  __syncthreads();  // the choice is made
}

}  // namespace fastcal::cuda
