// Brings a tile of a matrix of any stride and type into L1, and writes one back.
#pragma once

#include "cdf_problems.h"
#include "cpu/simd/rows.h"
#include "math/scores.h"

namespace fastcal::cpu::FASTCAL_ISA {

// From and to the bits of a type in half precision.
template <class Half>
FASTCAL_APART void widen_along(const uint16_t* from, int64_t size, float* to) {
#pragma omp simd
  for (int64_t at = 0; at < size; ++at) to[at] = widen(Half{from[at]});
}

template <class Half>
FASTCAL_APART void narrow_along(const float* from, int64_t size, uint16_t* to) {
#pragma omp simd
  for (int64_t at = 0; at < size; ++at) to[at] = narrow<Half>(from[at]).bits;
}

#if defined(__AVX2__) && \
    defined(FASTCAL_X86)  // Every processor that has AVX2 converts float16 itself.
template <>
[[gnu::target("f16c")]] inline void widen_along<Float16>(const uint16_t* from, int64_t size,
                                                         float* to) {
  int64_t at = 0;
  for (; at + 8 <= size; at += 8) {
    _mm256_storeu_ps(to + at,
                     _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at))));
  }
  for (; at < size; ++at) to[at] = _cvtsh_ss(from[at]);
}

template <>
[[gnu::target("f16c")]] inline void narrow_along<Float16>(const float* from, int64_t size,
                                                          uint16_t* to) {
  int64_t at = 0;
  for (; at + 8 <= size; at += 8) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + at),
                     _mm256_cvtps_ph(_mm256_loadu_ps(from + at), _MM_FROUND_TO_NEAREST_INT));
  }
  for (; at < size; ++at) to[at] = _cvtss_sh(from[at], _MM_FROUND_TO_NEAREST_INT);
}
#endif

// These move some rows of a matrix to or from `flat`, where they lie end to end as T. Half
// precision is converted along all of them at once, for which they may have to pass through `room`.
template <class T>
FASTCAL_APART void read_rows(Matrix matrix, int64_t first, int64_t rows, int64_t columns, T* flat,
                             void* room) {
  const int64_t stride = matrix.stride;
  visit_stored<T>(matrix.dtype, [&](auto stored) FASTCAL_LAMBDA {
    if constexpr (sizeof stored == 2) {
      const uint16_t* bits = static_cast<uint16_t*>(matrix.data) + first * stride;
      if (stride != columns && rows > 1) {
        copy_rows(bits, stride, static_cast<uint16_t*>(room), columns, rows, columns);
        bits = static_cast<uint16_t*>(room);
      }
      widen_along<decltype(stored)>(bits, rows * columns, flat);
    } else {
      copy_rows(static_cast<T*>(matrix.data) + first * stride, stride, flat, columns, rows,
                columns);
    }
  });
}

template <class T>
FASTCAL_APART void write_rows(const T* flat, Matrix matrix, int64_t first, int64_t rows,
                              int64_t columns, void* room) {
  const int64_t stride = matrix.stride;
  visit_stored<T>(matrix.dtype, [&](auto stored) FASTCAL_LAMBDA {
    if constexpr (sizeof stored == 2) {
      uint16_t* target = static_cast<uint16_t*>(matrix.data) + first * stride;
      uint16_t* bits = stride != columns && rows > 1 ? static_cast<uint16_t*>(room) : target;
      narrow_along<decltype(stored)>(flat, rows * columns, bits);
      if (bits != target) copy_rows(bits, columns, target, stride, rows, columns);
    } else {
      copy_rows(flat, columns, static_cast<T*>(matrix.data) + first * stride, stride, rows,
                columns);
    }
  });
}

}  // namespace fastcal::cpu::FASTCAL_ISA
