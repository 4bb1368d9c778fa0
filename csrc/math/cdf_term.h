// One class's CDF, as every family gives it, and the steps that all families share.
//
// A row is normalised in one of two ways. The direct way divides the CDFs by their sum, in the
// input's precision. It serves when the parameters are moderate and the sum is far from underflow.
// Any other row takes the careful way: a softmax of log CDFs in double precision.
#pragma once

#include "math/elementary.h"

namespace fastcal {

// CDFs are carried times 2^40, so that a row can sum to 1e-12 and still lose no probability
// that float32 can hold.
constexpr int kHeadroomBits = 40;
constexpr double kHeadroom = double(uint64_t{1} << kHeadroomBits);
constexpr double kModerateLow = 1e-6, kModerateHigh = 1e6;

template <class V, int Params>
struct CdfTerm {
  V scaled;              // kHeadroom F; may underflow
  V mantissa, exponent;  // F = mantissa exp(exponent); does not
  V factor;              // all that the slopes need of the exponential; they are linear in it
  V slope[Params];       // d log F by each parameter
};

// A family gives its CDF in two steps around one exponential, `argument` and `cdf`, and then its
// `slopes`. The CPU runs each step along many classes, since short loops keep more operations in
// flight than a long one.
template <class V>
struct CdfArgument {
  V x;         // of the exponential; not above 0
  V saved[2];  // for the slopes; the first Family::kSavedForValue also for the value
};

template <class V>
FASTCAL_INLINE V nan_unless_moderate(V value, V positive_param) {
  return nan_unless_between(value, positive_param, kModerateLow, kModerateHigh);
}

// kHeadroom (1 - e^x), without cancellation.
template <class V>
FASTCAL_INLINE V scaled_complement(ExpParts<V> parts) {
  return (ScalarOf<V>(kHeadroom) - parts.power) - parts.power * parts.fraction;
}

// From the slope by z = (t0 - location) / scale. An infinite z must not meet a slope of 0.
template <class V>
FASTCAL_INLINE void set_location_scale_slopes(V (&slope)[2], V by_z, V z, V minus_inverse_scale) {
  slope[0] = by_z * minus_inverse_scale;
  slope[1] = slope[0] * at_most(z, splat<V>(Number<ScalarOf<V>>::kLargest));
}

// A family's formula must hold in float32 for all parameters within its raw bounds.
template <class Family, class V>
FASTCAL_INLINE V bound_raw(V raw) {
  return at_most(at_least(raw, splat<V>(Family::kRawLow)), splat<V>(Family::kRawHigh));
}

// The slopes by a head's raw outputs, which are the positive parameters' logarithms. A family may
// overload this with a shorter way.
template <class Family, class V>
FASTCAL_INLINE void raw_slopes(Family, const V (&param)[Family::kParams], ScalarOf<V> t0,
                               CdfArgument<V> argument, V factor, V (&slope)[Family::kParams]) {
  Family::slopes(param, t0, argument, factor, slope);
  FASTCAL_UNROLL
  for (int k = 0; k < Family::kParams; ++k) {
    if (Family::is_positive(k)) slope[k] *= param[k];
  }
}

// The term with slopes by the `given` values, which are `param` or the `raw` outputs behind it.
// `scaled` is NaN unless the parameters are moderate, and `mantissa` unless they are valid.
template <class Family, class V>
FASTCAL_INLINE CdfTerm<V, Family::kParams> finish_term(const V (&given)[Family::kParams],
                                                       const V (&param)[Family::kParams], bool raw,
                                                       ScalarOf<V> t0, CdfArgument<V> argument,
                                                       ExpParts<V> parts) {
  using T = ScalarOf<V>;
  // Beyond these the square of a float64 is out of range. They admit every positive float32.
  constexpr T kValidLow = sizeof(T) == 4 ? 0x1p-149 : 1e-140;
  constexpr T kValidHigh = sizeof(T) == 4 ? Number<float>::kLargest : 1e140;
  CdfTerm<V, Family::kParams> term = Family::cdf(param, t0, argument, parts);
  if (raw) {
    raw_slopes(Family{}, param, t0, argument, term.factor, term.slope);
  } else {
    Family::slopes(param, t0, argument, term.factor, term.slope);
  }
  FASTCAL_UNROLL
  for (int k = 0; k < Family::kParams; ++k) {
    if (!Family::is_positive(k)) continue;
    if (raw) {
      term.slope[k] = bound_raw<Family>(given[k]) == given[k] ? term.slope[k] : V{};
    } else {
      term.scaled = nan_unless_moderate(term.scaled, given[k]);
      term.mantissa = nan_unless_between(term.mantissa, given[k], kValidLow, kValidHigh);
    }
  }
  return term;
}

// All the steps at once.
template <class Family, class V>
FASTCAL_INLINE CdfTerm<V, Family::kParams> cdf_term(const V (&given)[Family::kParams], bool raw,
                                                    ScalarOf<V> t0) {
  V param[Family::kParams];
  FASTCAL_UNROLL
  for (int k = 0; k < Family::kParams; ++k) {
    const bool is_linked = raw && Family::is_positive(k);
    param[k] = is_linked ? moderate_exponential(bound_raw<Family>(given[k])) : given[k];
  }
  const CdfArgument<V> argument = Family::argument(param, t0);
  return finish_term<Family>(given, param, raw, t0, argument, exp_parts<kHeadroomBits>(argument.x));
}

// Whether a row whose scaled CDFs add up to `sum` can be normalised directly. False for NaN.
template <class T>
FASTCAL_INLINE bool is_direct(T sum) {
  return sum >= T(1);
}

template <class V, int Params>
FASTCAL_INLINE V log_cdf(const CdfTerm<V, Params>& term) {
  return term.exponent + logarithm(term.mantissa);
}

constexpr double kLeastLoggedProbability = 0x1p-80;

// log(prob) in a direct row, also where prob has underflowed.
template <class V>
FASTCAL_INLINE V log_probability(V prob, V mantissa, V exponent, V sum) {
  using T = ScalarOf<V>;
  const auto tiny = prob < T(kLeastLoggedProbability);
  return logarithm(tiny ? quotient(mantissa * T(kHeadroom), sum) : prob) + (tiny ? exponent : V{});
}

// A class that carries no weight has no gradient, even if its slope is infinite.
template <class V>
FASTCAL_INLINE V weighted_slope(V weight, V slope) {
  return weight == ScalarOf<V>(0) ? V{} : weight * slope;
}

}  // namespace fastcal
