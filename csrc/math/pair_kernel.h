// One pair's share of the kernel sum, sum k(z_i, z_j) <r_i, r_j>, and of its gradient.
//
// A residual r is a label minus its point z, so dr = -dz, and the derivative of a pair's term by
// z_i is -(kernel r_j + pull (z_i - z_j)). Differences are always taken coordinate by coordinate:
// confident rows lie so close together that |a|^2 + |b|^2 - 2ab has no correct digits.
#pragma once

#include "math/elementary.h"
#include "pair_problems.h"

namespace fastcal {

// What a sum gives for each point, besides its total.
enum class PerPoint {
  kNothing,
  kSmoothed,  // the sum over j != i of k(z_i, z_j) r_j
  kDescent,   // minus half the gradient of the total
};

FASTCAL_INLINE bool is_bandwidth(double value) { return value > 0 && is_finite(value); }

template <class V>
struct PairTerm {
  V value;
  V kernel, pull;  // in the gradient's unit
};

template <class T>
struct PairKernel {
  bool is_rbf;
  // Points are multiplied by this power of two, which is exact, so that distances near the
  // bandwidth neither underflow nor overflow when squared.
  T scale;
  T decay;  // the exponent is this times the scaled distance, or for the RBF its square
  // The gradient is summed in this unit, in which a tiny bandwidth cannot overflow a pull.
  double gradient_unit;
  T kernel_factor, pull_factor;

  static FASTCAL_INLINE PairKernel make(Kernel kernel, double bandwidth, PerPoint wanted) {
    constexpr int kMaxShift = Number<T>::kBias - 27;  // leaves room for points up to 1e7
    const bool is_rbf = kernel == Kernel::kRbf;
    // A Laplacian pulls as hard at any short distance, so those must not underflow either.
    const int headroom = is_rbf ? 0 : kMaxShift / 2;
    int exponent;
    frexp(bandwidth, &exponent);
    const double scale = ldexp(1.0, at_most(at_least(headroom - exponent, 0), kMaxShift));
    const double width = bandwidth * scale, rate = is_rbf ? 0.5 / width / width : 1 / width;
    // Bounded, so that a distance of 0 gives 1 and an infinite one gives 0.
    const T decay =
        -T(at_least(at_most(rate, double{Number<T>::kLargest}), double{Number<T>::kSmallest}));
    // Far below the least gap between two numbers, only equal points meet, and they do not pull.
    if (wanted != PerPoint::kDescent || exponent < -Number<T>::kBias - Number<T>::kMantissaBits - 4)
      return {is_rbf, T(scale), decay, 1, 1, 0};
    const double largest_factor = is_rbf ? scale : ldexp(1.0, headroom);
    const double strength = (is_rbf ? 2 * rate : rate) * (scale / largest_factor);
    const double unit = at_least(strength, 1.0);
    return {is_rbf, T(scale), decay, unit, T(1 / unit), T(strength / unit * largest_factor)};
  }

  // `square` is the squared distance of scaled points; `pull` multiplies their difference.
  template <class V>
  FASTCAL_INLINE PairTerm<V> rbf(V square, V residual_dot) const {
    const V kernel = exponential(square * decay), value = kernel * residual_dot;
    return {value, kernel * kernel_factor, value * pull_factor};
  }

  template <class V>
  FASTCAL_INLINE PairTerm<V> laplacian(V square, V residual_dot) const {
    const V distance = square_root(square);
    const V kernel = exponential(distance * decay), value = kernel * residual_dot;
    const V pull = square >= Number<T>::kSmallest ? value * pull_factor / distance : V{};
    return {value, kernel * kernel_factor, pull};
  }

  template <class V>
  FASTCAL_INLINE PairTerm<V> operator()(V square, V residual_dot) const {
    return is_rbf ? rbf(square, residual_dot) : laplacian(square, residual_dot);
  }
};

}  // namespace fastcal
