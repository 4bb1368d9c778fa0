// The exponential and Weibull distributions, whose F is 1 - exp(-hazard).
// Twins: fastcal/reference/_families.py.
#pragma once

#include "math/cdf_term.h"

namespace fastcal {

struct Exponential {
  static constexpr const char* kName = "exponential";
  static constexpr int kParams = 1, kSavedForValue = 0;  // rate
  // A probability is only in proportion to its rate, so confidence needs a wide range.
  static constexpr double kRawLow = -40, kRawHigh = 10;
  static FASTCAL_INLINE bool is_positive(int) { return true; }

  template <class V>
  static FASTCAL_INLINE CdfArgument<V> argument(const V (&param)[kParams], ScalarOf<V> t0) {
    return {param[0] * -t0, {}};
  }

  template <class V>
  static FASTCAL_INLINE CdfTerm<V, kParams> cdf(const V (&)[kParams], ScalarOf<V> t0,
                                                CdfArgument<V>, ExpParts<V> parts) {
    const V scaled = scaled_complement(parts);
    const V scaled_exp = parts.power * parts.fraction + parts.power;
    return {
        scaled, scaled * ScalarOf<V>(1 / kHeadroom), V{}, quotient(t0 * scaled_exp, scaled), {}};
  }

  template <class V>
  static FASTCAL_INLINE void slopes(const V (&)[kParams], ScalarOf<V>, CdfArgument<V>, V by_rate,
                                    V (&slope)[kParams]) {
    slope[0] = by_rate;
  }
};

struct Weibull {
  static constexpr const char* kName = "weibull";
  static constexpr int kParams = 2, kSavedForValue = 1;  // scale, shape
  static constexpr double kRawLow = -9, kRawHigh = 10;
  static FASTCAL_INLINE bool is_positive(int) { return true; }

  // Below this log hazard F is the hazard itself, and the shared exponential computes that.
  template <class V>
  static constexpr ScalarOf<V> kFaint = sizeof(ScalarOf<V>) == 4 ? -17 : -37;

  template <class V>
  static FASTCAL_INLINE CdfArgument<V> argument(const V (&param)[kParams], ScalarOf<V> t0) {
    const V log_ratio = logarithm(t0 / param[0]), log_hazard = param[1] * log_ratio;
    const V hazard = exponential(at_most(log_hazard, splat<V>(7)));  // from there on F is 1
    return {log_hazard < kFaint<V> ? log_hazard : -hazard,
            {log_ratio, quotient(-param[1], param[0])}};
  }

  template <class V>
  static FASTCAL_INLINE CdfTerm<V, kParams> cdf(const V (&param)[kParams], ScalarOf<V>,
                                                CdfArgument<V> argument, ExpParts<V> parts) {
    const V log_ratio = argument.saved[0], one = splat<V>(1);
    const V scaled_exp = parts.power * parts.fraction + parts.power;
    const auto faint = param[1] * log_ratio < kFaint<V>;

    CdfTerm<V, kParams> term;
    term.scaled = faint ? scaled_exp : scaled_complement(parts);
    term.mantissa = faint ? one : term.scaled * ScalarOf<V>(1 / kHeadroom);
    term.exponent = faint ? argument.x : V{};
    term.factor = faint ? one : quotient(-argument.x * scaled_exp, term.scaled);
    return term;
  }

  template <class V>
  static FASTCAL_INLINE void slopes(const V (&)[kParams], ScalarOf<V>, CdfArgument<V> argument,
                                    V by_log_hazard, V (&slope)[kParams]) {
    slope[0] = by_log_hazard * argument.saved[1];
    slope[1] = by_log_hazard * argument.saved[0];
  }
};

}  // namespace fastcal
