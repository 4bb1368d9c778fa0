// exp and log to about one unit in the last place, without branches or tables.
#pragma once

#include "math/number.h"

namespace fastcal {

// ln 2 in two parts. The first has few enough bits that its product with an exponent is exact.
constexpr double kLn2High = 0.693145751953125;
constexpr double kLn2Low = 1.42860682030941723212e-6;

#if defined(__FMA__) || defined(__CUDA_ARCH__)
constexpr bool kHasFusedMultiplyAdd = true;
#else
constexpr bool kHasFusedMultiplyAdd = false;
#endif

template <int N>
constexpr double kFactorial = N * kFactorial<N - 1>;
template <>
inline constexpr double kFactorial<0> = 1;

// 1/First! + square/(First + 2)! + ... up to the term in 1/Last!.
template <int First, int Last, class V>
FASTCAL_INLINE V exp_series(V square) {
  constexpr ScalarOf<V> kCoefficient = 1 / kFactorial<First>;
  if constexpr (First == Last) {
    return splat<V>(kCoefficient);
  } else {
    return exp_series<First + 2, Last>(square) * square + kCoefficient;
  }
}

// 1/First + s/(First + 2) + ... up to the term in 1/Last.
template <int First, int Last, class V>
FASTCAL_INLINE V atanh_series(V s) {
  if constexpr (First == Last) {
    return splat<V>(1.0 / Last);
  } else {
    return atanh_series<First + 2, Last>(s) * s + ScalarOf<V>(1.0 / First);
  }
}

// Coefficients from the constant one up.
template <class V, class... Rest>
FASTCAL_INLINE V polynomial(V x, double constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat<V>(constant);
  } else {
    return polynomial(x, rest...) * x + ScalarOf<V>(constant);
  }
}

// 2^Shift exp(x) = power (1 + fraction). Apart, the two also give expm1 without cancellation.
template <class V>
struct ExpParts {
  V power, fraction;
};

// x must not overflow the result. A result below the normal range is 0.
template <int Shift, class V>
FASTCAL_INLINE ExpParts<V> exp_parts(V x) {
  using T = ScalarOf<V>;
  constexpr int kBits = Number<T>::kMantissaBits, kBias = Number<T>::kBias + Shift;
  // Adding this rounds to an integer and leaves the biased exponent in the low bits.
  constexpr T kRounder = T(uint64_t{3} << (kBits - 1)) + kBias;
  x = at_least(x, splat<V>(-kBias * kLn2));
  const V rounded = x * T(1 / kLn2) + kRounder;
  const V whole = rounded - kRounder;
  // For a CDF, one fused step is enough: it misses by less than the formula has rounded x.
  const V r = Shift && kHasFusedMultiplyAdd ? x - whole * T(kLn2)
                                            : x - whole * T(kLn2High) - whole * T(kLn2Low);
  const V power = bit_cast<V>(bit_cast<BitsOf<V>>(rounded) << kBits), r2 = r * r;
  // Terms go in groups, which shortens the chain of dependent operations.
  if constexpr (sizeof(T) == 4) {  // This minimax polynomial misses expm1(r) by 2e-8 of it.
    const V high = polynomial(r, 0.0416672006, 0.00836652052) + r2 * T(0.00138825213);
    return {power, (high * r2 + polynomial(r, 0.49999997, 0.166665435)) * r2 + r};
  } else {
    return {power, (exp_series<3, 13>(r2) * r + exp_series<2, 12>(r2)) * r2 + r};
  }
}

template <class V>
FASTCAL_INLINE V exponential(V x) {
  const ExpParts<V> parts = exp_parts<0>(x);
  return parts.power * parts.fraction + parts.power;
}

// For x from -80 to 80. A backend may also be off by as much as the rounding of x would cause.
template <class V>
FASTCAL_INLINE V moderate_exponential(V x) {
  return exponential(x);
}

// For finite x >= 0, or NaN. An x below the normal range counts as 0.
template <class V>
FASTCAL_INLINE V logarithm(V x) {
  using T = ScalarOf<V>;
  using Word = BitsOf<T>;
  constexpr int kBits = Number<T>::kMantissaBits;
  constexpr T kInteger = T(uint64_t{1} << kBits);
  // Split x into 2^exponent m, with m between 1/sqrt(2) and sqrt(2).
  const Word low_end = bit_cast<Word>(T(1 / kSqrt2));
  const BitsOf<V> moved = bit_cast<BitsOf<V>>(x) + (bit_cast<Word>(T(1)) - low_end);
  const V m = bit_cast<V>((moved & ((Word{1} << kBits) - 1)) + low_end);
  const V exponent =
      bit_cast<V>((moved >> kBits) | bit_cast<Word>(kInteger)) - (kInteger + Number<T>::kBias);
  const V s = quotient(m - T(1), m + T(1));
  const V half_log = atanh_series<3, sizeof(T) == 4 ? 9 : 21>(s * s) * (s * s) * s + s;
  const V result = exponent * T(kLn2) + (half_log + half_log);
  return x >= Number<T>::kSmallest ? result : x - T(kInfinity);
}

}  // namespace fastcal
