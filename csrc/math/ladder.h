// The ladder of temperatures: a row's softmax at 28 of them, for four exponentials of each logit.
//
// Squaring e^(rate d) gives it two rungs higher. That doubles its rounding error, so a chain of
// squares starts afresh after seven rungs.
#pragma once

#include "math/row_fields.h"

namespace fastcal {

constexpr int kChains = 4, kChainLength = kRungs / kChains;

FASTCAL_INLINE int rung_of(int chain, int step) {
  return chain / 2 * 2 * kChainLength + chain % 2 + 2 * step;
}

// The inverse temperature at a chain's first rung.
FASTCAL_INLINE double first_rate(int chain) {
  return (chain / 2 ? 1 : 0x1p-7) * (chain % 2 ? kSqrt2 : 1);
}

// Of e^(rate d), and of that times d and d^2, over a row's classes but the predicted one.
template <class V>
struct RungSums {
  V rest, first, second;

  // Adds a class whose e^(rate d) is `term`, and returns its term at the chain's next rung.
  FASTCAL_INLINE V add(V term, V gap, V square) {
    rest += term;
    first += term * gap;
    second += term * square;
    return term * term;
  }

  // Calls take(field, value) with the row's value of each of a rung's fields.
  template <class Take>
  FASTCAL_INLINE void fields(Take take) const {
    const V confidence = ScalarOf<V>(1) / (ScalarOf<V>(1) + rest), mean = first * confidence;
    take(0, log_one_plus(rest));
    take(1, mean);
    take(2, second * confidence - mean * mean);
  }
};

}  // namespace fastcal
