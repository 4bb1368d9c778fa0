// The logistic distribution. Twin: fastcal/reference/_families.py.
#pragma once

#include "math/cdf_term.h"

namespace fastcal {

struct Logistic {
  static constexpr const char* kName = "logistic";
  static constexpr int kParams = 2, kSavedForValue = 0;  // mu, s
  static constexpr double kRawLow = -9, kRawHigh = 10;
  static FASTCAL_INLINE bool is_positive(int param) { return param > 0; }

  template <class V>
  static FASTCAL_INLINE CdfArgument<V> argument(const V (&param)[kParams], ScalarOf<V> t0) {
    const V minus_inverse = -reciprocal(param[1]), z = (param[0] - t0) * minus_inverse;
    return {-magnitude(z), {z, minus_inverse}};
  }

  template <class V>
  static FASTCAL_INLINE CdfTerm<V, kParams> cdf(const V (&param)[kParams], ScalarOf<V> t0,
                                                CdfArgument<V> argument, ExpParts<V> parts) {
    using T = ScalarOf<V>;
    const V scaled_exp = parts.power * parts.fraction + parts.power;
    const V odds = scaled_exp * T(1 / kHeadroom), larger = reciprocal(T(1) + odds);
    const auto upper = t0 - param[0] > T(0);

    CdfTerm<V, kParams> term;
    term.scaled = (upper ? splat<V>(kHeadroom) : scaled_exp) * larger;
    term.mantissa = larger;
    term.exponent = upper ? V{} : argument.x;
    term.factor = upper ? odds * larger : larger;
    return term;
  }

  template <class V>
  static FASTCAL_INLINE void slopes(const V (&)[kParams], ScalarOf<V>, CdfArgument<V> argument,
                                    V by_z, V (&slope)[kParams]) {
    set_location_scale_slopes(slope, by_z, argument.saved[0], argument.saved[1]);
  }
};

}  // namespace fastcal
