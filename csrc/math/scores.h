// Where a score lies, and the four types that it may be stored in.
#pragma once

#include <type_traits>

#include "math/number.h"
#include "score_problems.h"

namespace fastcal {

struct Bfloat16 {
  uint16_t bits;
};
struct Float16 {
  uint16_t bits;
};

// These choose with masks and not with branches, so that loops over them are vectorised.
FASTCAL_INLINE uint32_t choose(bool condition, uint32_t yes, uint32_t no) {
  return (yes & -uint32_t(condition)) | (no & -uint32_t(!condition));
}

FASTCAL_INLINE double widen(double x) { return x; }
FASTCAL_INLINE float widen(float x) { return x; }
FASTCAL_INLINE float widen(Bfloat16 x) { return bit_cast<float>(uint32_t{x.bits} << 16); }
FASTCAL_INLINE float widen(Float16 x) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  constexpr uint32_t kRebias = (127 - 15) << 23;
  const int32_t size = x.bits & 0x7fff;
  const uint32_t normal = (size << 13) + choose(size >= 0x7c00, 2 * kRebias, kRebias);
  const uint32_t subnormal = bit_cast<uint32_t>(float(size) * 0x1p-24f);
  return bit_cast<float>(choose(size < 0x400, subnormal, normal) | (x.bits & 0x8000u) << 16);
#endif
}

// Rounds to the nearest, and ties to even.
template <class Stored, class T>
FASTCAL_INLINE Stored narrow(T x) {
  if constexpr (sizeof(Stored) > 2) {
    return Stored(x);
  } else {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    uint32_t pair;  // The instructions that round a single value are slower.
    if constexpr (std::is_same_v<Stored, Bfloat16>) {
      asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(float(x)));
    } else {
      asm("cvt.rn.f16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(float(x)));
    }
    return {uint16_t(pair)};
#else
    const uint32_t bits = bit_cast<uint32_t>(float(x)), size = bits & 0x7fffffff;
    const bool is_nan = size > 0x7f800000;
    if constexpr (std::is_same_v<Stored, Bfloat16>) {
      return {uint16_t(choose(is_nan, 0x7fc0, (bits + 0x7fff + (bits >> 16 & 1)) >> 16))};
    } else {
      // Adding a half leaves a subnormal number, rounded, in the low bits.
      const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(size) + 0.5f) - 0x3f000000;
      const uint32_t normal = (size - ((127 - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
      const uint32_t finite = choose(size < 0x38800000, subnormal, normal);
      const uint32_t whole = choose(size < 0x47800000, finite, choose(is_nan, 0x7e00, 0x7c00));
      return {uint16_t(whole | (bits >> 16 & 0x8000))};
    }
#endif
  }
}

// Calls visitor(Stored{}).
template <class Visitor>
inline __attribute__((always_inline)) auto visit_dtype(Dtype dtype, Visitor visitor) {
  switch (dtype) {
    case Dtype::kFloat64:
      return visitor(double{});
    case Dtype::kFloat32:
      return visitor(float{});
    case Dtype::kBfloat16:
      return visitor(Bfloat16{});
    default:
      return visitor(Float16{});
  }
}

template <class T>
constexpr Dtype kDtypeOf = sizeof(T) == 8 ? Dtype::kFloat64 : Dtype::kFloat32;

// For data that is computed in T: float64 is stored as it is, and float32 in any of the others.
template <class T>
FASTCAL_INLINE bool is_half(Dtype dtype) {
  return sizeof(T) == 4 && dtype != Dtype::kFloat32;
}

// Calls visitor(Stored{}) for such data.
template <class T, class Visitor>
FASTCAL_INLINE void visit_stored(Dtype dtype, Visitor visitor) {
  if constexpr (sizeof(T) == 4) {
    if (dtype == Dtype::kBfloat16) return visitor(Bfloat16{});
    if (dtype == Dtype::kFloat16) return visitor(Float16{});
  }
  visitor(T{});
}

// In elements, where the row with this number starts.
FASTCAL_INLINE int64_t offset_of(const ScoreView& view, int64_t row) {
  int64_t offset = 0;
  FASTCAL_UNROLL
  for (int axis = 0; axis < kMaxRowAxes; ++axis) {
    if (axis + 1 == view.axes) return offset + row * view.strides[axis];
    offset += row % view.sizes[axis] * view.strides[axis];
    row /= view.sizes[axis];
  }
  return offset;
}

FASTCAL_INLINE int64_t offset_of(const Rows& rows, int64_t i) {
  return offset_of(rows.scores, rows.index ? rows.index[i] : rows.first + i);
}

// P(class 0) of two. Where it is 1 - P(class 1) rounded to float32, that rounding is undone, or the
// one-column form of the same data could fall on the other side of a bin's edge.
template <class T>
FASTCAL_INLINE T negative_class(T given, T positive, bool positive_only) {
  const T complement = 1 - positive;
  return positive_only | (float(complement) == given) ? complement : given;
}

}  // namespace fastcal
