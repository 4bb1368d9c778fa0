// Reductions among threads, in a fixed order, and wide memory accesses.
#pragma once

#include <type_traits>

#include "cuda/launch.cuh"
#include "math/number.h"

#define FASTCAL_DEVICE __device__ __forceinline__
#ifdef __CUDACC__
#define FASTCAL_PRAGMA(text) _Pragma(#text)
#define FASTCAL_UNROLL_BY(count) FASTCAL_PRAGMA(unroll count)
#else
#define FASTCAL_UNROLL_BY(count)
#endif

namespace fastcal::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffffu;

// Moved with 16-byte instructions.
template <class T, int Count = 16 / sizeof(T)>
struct alignas(16) Pack {
  T at[Count];
};

// The shared memory that the launch asked for.
template <class T>
FASTCAL_DEVICE T* dynamic_shared() {
#ifdef __CUDACC__
  extern __shared__ uint4 shared_words[];
  return reinterpret_cast<T*>(shared_words);
#else
  return static_cast<T*>(emulation::dynamic_shared);
#endif
}

struct Sum {
  template <class T>
  FASTCAL_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {  // keeps NaN
  template <class T>
  FASTCAL_DEVICE T operator()(T a, T b) const {
    return a > b || a != a ? a : b;
  }
};

struct Min {
  FASTCAL_DEVICE int operator()(int a, int b) const { return a < b ? a : b; }
};

// Gives the value of the thread whose lane differs by `distance`, for a struct of any size too.
template <class T>
FASTCAL_DEVICE T shuffle_xor(const T& value, int distance) {
  if constexpr (std::is_arithmetic_v<T>) {
    return __shfl_xor_sync(kWholeWarp, value, distance);
  } else {
    struct Words {
      unsigned at[sizeof(T) / sizeof(unsigned)];
    } words = bit_cast<Words>(value);
    FASTCAL_UNROLL
    for (unsigned& word : words.at) word = __shfl_xor_sync(kWholeWarp, word, distance);
    return bit_cast<T>(words);
  }
}

// Reduces within each run of `group` threads, a power of two, and gives all of them the result.
// The whole warp must call it, and the whole block if a group is larger than a warp.
template <class T, class Op>
FASTCAL_DEVICE T reduce_group(T value, int group, Op op) {
  FASTCAL_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    if (distance < group) value = op(value, shuffle_xor(value, distance));
  }
  if (group <= kWarp) return value;
  __shared__ T by_warp[kBlock / kWarp];
  if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = value;
  __syncthreads();  // every warp has written
  const int first = (threadIdx.x & -group) / kWarp;
  value = by_warp[first];
  FASTCAL_UNROLL_BY(1)
  for (int warp = 1; warp < group / kWarp; ++warp) value = op(value, by_warp[first + warp]);
  __syncthreads();  // every warp has read, before the next call writes
  return value;
}

// True in the last of `blocks` blocks to call it, which then sees what the others' atomics did.
// No block waits. `arrivals` starts at 0 and may serve one launch after another.
FASTCAL_DEVICE bool is_last_to_arrive(unsigned long long* arrivals, int64_t blocks) {
  __threadfence();
  __syncthreads();  // the whole block's atomics come before its arrival
  const bool last =
      __syncthreads_or(threadIdx.x == 0 && (atomicAdd(arrivals, 1ull) + 1) % blocks == 0);
  __threadfence();
  return last;
}

// Calls body(i) for each i below `count`, shared among all threads of a grid of kBlock each.
template <class Body>
FASTCAL_DEVICE void for_each_index(int64_t count, Body body) {
  for (int64_t i = int64_t{blockIdx.x} * kBlock + threadIdx.x; i < count;
       i += int64_t{gridDim.x} * kBlock) {
    body(i);
  }
}

inline int64_t grid_for_indices(int64_t count) {
  return grid_for(ceil_div(count, kBlock), kFullGrid);
}

// The sum of `count` values, for every thread of a block of kBlock.
FASTCAL_DEVICE double sum_array(const double* values, int64_t count) {
  double sum = 0;
  for (int64_t i = threadIdx.x; i < count; i += kBlock) sum += values[i];
  return reduce_group(sum, kBlock, Sum{});
}

}  // namespace fastcal::cuda
