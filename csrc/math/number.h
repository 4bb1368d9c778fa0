// The formulas in this folder are templates over V: a scalar on CUDA, a SIMD vector on the CPU.
// Comparisons give masks, which `?:` and `&` accept for either.
#pragma once

#include <math.h>

#include <cstdint>

// Always inlined, so the linker never holds a copy that was built for another instruction set.
#ifdef __CUDACC__
#define FASTCAL_INLINE __host__ __device__ __forceinline__
#define FASTCAL_LAMBDA
#define FASTCAL_UNROLL _Pragma("unroll")
#define FASTCAL_UNROLL_ON_DEVICE _Pragma("unroll")
#else
#define FASTCAL_INLINE inline __attribute__((always_inline))
#define FASTCAL_LAMBDA __attribute__((always_inline))
#define FASTCAL_UNROLL _Pragma("GCC unroll 16")
#define FASTCAL_UNROLL_ON_DEVICE
#endif

namespace fastcal {

template <class V>
struct Number;

template <>
struct Number<float> {
  using Scalar = float;
  using Bits = uint32_t;
  static constexpr int kMantissaBits = 23, kBias = 127;
  static constexpr float kSmallest = 0x1p-126f, kLargest = 0x1.fffffep127f;
};

template <>
struct Number<double> {
  using Scalar = double;
  using Bits = uint64_t;
  static constexpr int kMantissaBits = 52, kBias = 1023;
  static constexpr double kSmallest = 0x1p-1022, kLargest = 0x1.fffffffffffffp1023;
};

// A smaller sum of squares may have lost digits to terms that underflowed.
template <class T>
constexpr T kLeastExactSquare = Number<T>::kSmallest * T(0x1p36);

template <class V>
using ScalarOf = typename Number<V>::Scalar;
template <class V>
using BitsOf = typename Number<V>::Bits;

constexpr double kSqrt2 = 1.4142135623730950488;
constexpr double kLn2 = 0.69314718055994530942;
constexpr double kInfinity = __builtin_huge_val();
constexpr double kNan = __builtin_nan("");

template <class To, class From>
FASTCAL_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

template <class V, class S>
FASTCAL_INLINE V splat(S value) {
  return ScalarOf<V>(value) - V{};
}

// These keep a NaN in x.
template <class V>
FASTCAL_INLINE V at_least(V x, V low) {
  return low > x ? low : x;
}
template <class V>
FASTCAL_INLINE V at_most(V x, V high) {
  return high < x ? high : x;
}
template <class V>
FASTCAL_INLINE V magnitude(V x) {
  return bit_cast<V>(bit_cast<BitsOf<V>>(x) & (~BitsOf<ScalarOf<V>>{0} >> 1));
}

// A backend may miss these by a unit or two in the last place, and may give NaN or infinity unless
// the divisor is a normal number.
template <class V>
FASTCAL_INLINE V reciprocal(V x) {
  return ScalarOf<V>(1) / x;
}
template <class V>
FASTCAL_INLINE V quotient(V x, V y) {
  return x / y;
}

template <class V>
FASTCAL_INLINE V square_root(V x) {
  if constexpr (sizeof(V) == 4) {
    return sqrtf(x);
  } else {
    return sqrt(x);
  }
}

// `value` where x lies between the positive numbers low and high, and NaN elsewhere. On the bits,
// since float comparisons would compete with the formulas for the multipliers' ports.
template <class V>
FASTCAL_INLINE V nan_unless_between(V value, V x, ScalarOf<V> low, ScalarOf<V> high) {
  using Word = BitsOf<ScalarOf<V>>;
  using Bits = BitsOf<V>;
  const Word first = bit_cast<Word>(low), span = bit_cast<Word>(high) - first;
  return bit_cast<V>(bit_cast<Bits>(value) | (bit_cast<Bits>(x) - first > span ? ~Bits{} : Bits{}));
}

template <class T>
FASTCAL_INLINE bool is_finite(T x) {
  return magnitude(x) <= Number<T>::kLargest;
}

template <class T>
FASTCAL_INLINE T sign(T x) {
  return x > 0 ? T(1) : x < 0 ? T(-1) : x;
}

FASTCAL_INLINE bool is_class(int64_t label, int64_t classes) {
  return label >= 0 && label < classes;
}

}  // namespace fastcal
