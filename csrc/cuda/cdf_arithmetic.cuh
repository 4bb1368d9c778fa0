// The instructions that the CDF formulas take in float32 on a GPU. Include this before them.
#pragma once

#include <cuda_runtime.h>

#include "math/elementary.h"

namespace fastcal {

#if defined(__CUDA_ARCH__) || !defined(__CUDACC__)
// Within a unit in the last place, where a division takes eight instructions and a branch.
template <>
FASTCAL_INLINE float reciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return emulation::approximate(1.0 / x);
#endif
}

template <>
FASTCAL_INLINE float quotient(float x, float y) {
  return x * reciprocal(y);
}

template <>
FASTCAL_INLINE float moderate_exponential(float x) {
  x *= float(1 / kLn2);
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return emulation::approximate(exp2(double{x}));
#endif
}

// Any instruction can take an operand's absolute value, at no cost.
template <>
FASTCAL_INLINE float magnitude(float x) {
  return fabsf(x);
}
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
template <>
FASTCAL_INLINE float at_least(float x, float low) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(low));
  return x;
}

template <>
FASTCAL_INLINE float at_most(float x, float high) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(high));
  return x;
}
#endif

}  // namespace fastcal
