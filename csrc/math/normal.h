// The normal and lognormal distributions. Twins: fastcal/reference/_families.py.
#pragma once

#include "math/cdf_term.h"

namespace fastcal {

// Phi(-a) exp(a^2 / 2) for a >= 0, to rounding. scripts/fit_normal_tail.py gives the polynomials.
template <class V>
FASTCAL_INLINE V scaled_normal_tail(V a) {
  using T = ScalarOf<V>;
  a = at_most(a, splat<V>(Number<T>::kLargest / 8));  // A masked class has an infinite one.
  const V inverse = reciprocal(a + T(4)), t = T(1) - T(8) * inverse;
  if constexpr (sizeof(T) == 4) {
    return inverse * polynomial(t, 0.75528513, -0.607896397, 0.387137399, -0.186526806,
                                0.0603966048, -0.00751189197, -0.00347983088, 0.00156333708,
                                0.000133510242, -0.000157121555, -1.67331537e-6);
  } else {
    return inverse *
           polynomial(t, 0.755285130415751493, -0.607896641971892314, 0.387137400742214537,
                      -0.186521857959635324, 0.0603965748909360711, -0.00754018896741956523,
                      -0.00347969236738841575, 0.00163081846780644453, 0.000133344312700307837,
                      -0.000231095019992006475, -1.90826508534267872e-6, 0.0000351451225601258126,
                      7.16726397870501571e-7, -5.92163880197881633e-6, -6.29997426516422179e-7,
                      1.0248325060946323e-6, 2.72717608326238514e-7, -1.59826766104386773e-7,
                      -8.71329462146749041e-8, 1.78818724095034163e-8, 2.16044268427204049e-8,
                      -6.02100372795147649e-10, -3.79804185995744931e-9, -1.17421075392470657e-10,
                      3.51569242668093007e-10);
  }
}

struct Normal {
  static constexpr const char* kName = "normal";
  static constexpr int kParams = 2, kSavedForValue = 1;  // mu, sigma
  static constexpr double kRawLow = -9, kRawHigh = 10;
  static FASTCAL_INLINE bool is_positive(int param) { return param > 0; }

  template <class V>
  static FASTCAL_INLINE CdfArgument<V> argument(const V (&param)[kParams], ScalarOf<V> t0) {
    using T = ScalarOf<V>;
    const V z = (t0 - param[0]) / param[1];
    return {z * z * T(-0.5), {z, -reciprocal(param[1])}};
  }

  template <class V>
  static FASTCAL_INLINE CdfTerm<V, kParams> cdf(const V (&)[kParams], ScalarOf<V>,
                                                CdfArgument<V> argument, ExpParts<V> parts) {
    using T = ScalarOf<V>;
    constexpr T kPeakDensity = 0.39894228040143267794;
    const V z = argument.saved[0], tail = scaled_normal_tail(magnitude(z));
    const V scaled_exp = parts.power * parts.fraction + parts.power;
    const auto upper = z > T(0);

    CdfTerm<V, kParams> term;
    term.scaled = upper ? T(kHeadroom) - scaled_exp * tail : scaled_exp * tail;
    term.mantissa = upper ? term.scaled * T(1 / kHeadroom) : tail;
    term.exponent = upper ? V{} : argument.x;
    term.factor =
        quotient(kPeakDensity * (upper ? scaled_exp : splat<V>(1)), upper ? term.scaled : tail);
    return term;
  }

  template <class V>
  static FASTCAL_INLINE void slopes(const V (&)[kParams], ScalarOf<V>, CdfArgument<V> argument,
                                    V by_z, V (&slope)[kParams]) {
    set_location_scale_slopes(slope, by_z, argument.saved[0], argument.saved[1]);
  }
};

struct Lognormal : Normal {
  static constexpr const char* kName = "lognormal";

  template <class V>
  static FASTCAL_INLINE CdfArgument<V> argument(const V (&param)[kParams], ScalarOf<V> t0) {
    return Normal::argument(param, logarithm(t0));
  }
};

}  // namespace fastcal
