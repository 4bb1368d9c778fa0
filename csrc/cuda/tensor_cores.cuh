// The instructions of sm_80 that the product sums use. tests/emulation has the same for the host.
#pragma once

#include "cuda/collective.cuh"
#include "math/scores.h"

#ifndef __CUDACC__
#include <tensor_cores.h>
#endif

namespace fastcal::cuda {

constexpr int kTensorCoreArchitecture = 80;
// Kernels return at once without them, which leaves no instruction that an older target lacks.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kHasTensorCores = false;
#else
constexpr bool kHasTensorCores = true;
#endif

#ifdef __CUDACC__
// Adds a [16 x 16] times b [16 x 8] to the warp's sums [16 x 8]. A word holds two float16.
FASTCAL_DEVICE void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Loads four matrices [8 x 8] from shared memory, of which each lane names one row.
template <bool Transposed>
FASTCAL_DEVICE void load_matrices(unsigned (&to)[4], const Float16* row) {
  const unsigned address = unsigned(__cvta_generic_to_shared(row));
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address));
  }
}

// Starts a copy of 16 bytes into shared memory.
FASTCAL_DEVICE void copy_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from)
               : "memory");
}

// Waits for this thread's copies alone.
FASTCAL_DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

FASTCAL_DEVICE unsigned to_halves(float first, float second) {
  unsigned both;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(second), "f"(first));
  return both;
}

FASTCAL_DEVICE unsigned add_halves(unsigned a, unsigned b) {
  asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// Within two units in the last place.
FASTCAL_DEVICE float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
#endif

// Two floats, each as the sum of two float16.
struct SplitPair {
  unsigned high, low;

  static FASTCAL_DEVICE SplitPair of(float first, float second) {
    const unsigned high = to_halves(first, second);
    return {high, to_halves(first - widen(Float16{uint16_t(high)}),
                            second - widen(Float16{uint16_t(high >> 16)}))};
  }
};

}  // namespace fastcal::cuda
