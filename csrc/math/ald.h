// The asymmetric Laplace distribution. Twin: fastcal/reference/_families.py.
#pragma once

#include "math/cdf_term.h"

namespace fastcal {

struct Ald {
  static constexpr const char* kName = "ald";
  static constexpr int kParams = 3, kSavedForValue = 0;  // theta, sigma, kappa
  static constexpr double kRawLow = -9, kRawHigh = 10;
  static FASTCAL_INLINE bool is_positive(int param) { return param > 0; }

  // With x = -rate |t0 - theta|, F is kappa^2 e^x / (1 + kappa^2) up to the mode and
  // (kappa^2 - expm1(x)) / (1 + kappa^2) past it. One exponential serves both.
  template <class V>
  static FASTCAL_INLINE CdfArgument<V> argument(const V (&param)[kParams], ScalarOf<V> t0) {
    using T = ScalarOf<V>;
    const V gap = t0 - param[0], sigma = param[1], kappa = param[2];
    const V inverse = reciprocal(sigma * kappa);  // One division gives 1/sigma and 1/kappa.
    const V minus_rate = (gap > T(0) ? kappa * kappa : splat<V>(1)) * T(-kSqrt2) * inverse;
    return {minus_rate * magnitude(gap), {minus_rate, inverse}};
  }

  // `parts` are those of kHeadroom e^x.
  template <class V>
  static FASTCAL_INLINE CdfTerm<V, kParams> cdf(const V (&param)[kParams], ScalarOf<V> t0,
                                                CdfArgument<V> argument, ExpParts<V> parts) {
    using T = ScalarOf<V>;
    const V kappa = param[2], x = argument.x, one = splat<V>(1);
    const auto past_mode = t0 - param[0] > T(0);
    const V scaled_exp = parts.power * parts.fraction + parts.power;
    const V kappa2 = kappa * kappa, upper_mass = reciprocal(one + kappa2);
    const V scaled_upper = kappa2 * T(kHeadroom) + scaled_complement(parts);

    CdfTerm<V, kParams> term;
    term.scaled = (past_mode ? scaled_upper : kappa2 * scaled_exp) * upper_mass;
    term.mantissa = (past_mode ? scaled_upper * T(1 / kHeadroom) : kappa2) * upper_mass;
    term.exponent = past_mode ? V{} : x;
    // Past the mode, d log F = -(1 - F)/F d log(1 - F).
    term.factor = past_mode ? quotient(scaled_exp, scaled_upper) : one;
    return term;
  }

  // By theta, log sigma and log kappa.
  template <class V>
  static FASTCAL_INLINE void log_slopes(const V (&param)[kParams], ScalarOf<V> t0,
                                        CdfArgument<V> argument, V odds, V (&slope)[kParams]) {
    using T = ScalarOf<V>;
    const V kappa2 = param[2] * param[2], one = splat<V>(1);
    const auto past_mode = t0 - param[0] > T(0);
    // An infinite x must not meet odds of 0.
    const V odds_x = odds * at_least(argument.x, splat<V>(-Number<T>::kLargest));
    const V mass_odds = odds * ((past_mode ? kappa2 : one) * reciprocal(one + kappa2));
    slope[0] = odds * argument.saved[0];
    slope[1] = past_mode ? odds_x : -odds_x;
    slope[2] = T(2) * mass_odds - odds_x;
  }

  template <class V>
  static FASTCAL_INLINE void slopes(const V (&param)[kParams], ScalarOf<V> t0,
                                    CdfArgument<V> argument, V odds, V (&slope)[kParams]) {
    const V inverse = argument.saved[1];
    log_slopes(param, t0, argument, odds, slope);
    slope[1] *= param[2] * inverse;
    slope[2] *= param[1] * inverse;
  }
};

template <class V>
FASTCAL_INLINE void raw_slopes(Ald, const V (&param)[Ald::kParams], ScalarOf<V> t0,
                               CdfArgument<V> argument, V odds, V (&slope)[Ald::kParams]) {
  Ald::log_slopes(param, t0, argument, odds, slope);
}

}  // namespace fastcal
