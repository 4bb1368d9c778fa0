// What one read of a row of scores gathers, and how the summaries of two parts of a row merge.
//
// The predicted class stays out of the sums. A confident row's sums are then tiny numbers with all
// their digits, and not 1 plus a rounding error.
#pragma once

#include "math/elementary.h"
#include "score_problems.h"

namespace fastcal {

// Far enough down for e^u to be 0, and finite, so that a masked class adds 0 and not 0 times inf.
constexpr double kLowestGap = -1e4;

// A score that adds nothing. It fills idle lanes, and the place of the predicted class.
template <Reading R>
constexpr double kBlankScore = R == Reading::kLogits ? -kInfinity : 0;

// e^u for u <= 0.
template <class V>
FASTCAL_INLINE V softmax_term(V u) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(V) == 4) {
    u *= float(1 / kLn2);
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(u));
    return u;
  }
#endif
  return exponential(u);
}

// From a score to u: its logit less that of the row's largest, over the temperature.
template <Reading R, class V>
struct Tempering {
  using T = ScalarOf<V>;
  V top;
  T rate;

  FASTCAL_INLINE Tempering(V maximum, T inverse_temperature)
      : top(at_least(logit(maximum), splat<V>(-Number<T>::kLargest))), rate(inverse_temperature) {}

  static FASTCAL_INLINE V logit(V score) {
    // The factor lifts subnormal numbers, which a high temperature makes count.
    constexpr T kLift = T(uint64_t{2} << Number<T>::kMantissaBits);
    return R == Reading::kTemperedProbs ? logarithm(at_least(score, V{}) * kLift) : score;
  }

  FASTCAL_INLINE V operator()(V score) const {
    return at_least((logit(score) - top) * rate, splat<V>(kLowestGap));
  }
};

// A NaN among the scores never becomes the maximum, and always reaches `rest`.
template <class V>
struct RowSummary {
  V maximum, argmax;  // the first of the largest
  V rest, squares;    // the other classes' sums of e^u and e^2u, or of p and p^2 as given
  V first, second;    // their sums of u e^u and u^2 e^u
  V least;            // the smallest of 0 and their p

  template <Reading R>
  FASTCAL_INLINE void add(V score, const Tempering<R, V>& tempering) {
    if constexpr (R == Reading::kProbs) {
      rest += score;
      squares += score * score;
      least = at_most(least, score);
    } else {
      const V u = tempering(score), e = softmax_term(u), weighted = u * e;
      rest += e;
      squares += e * e;
      first += weighted;
      second += u * weighted;
    }
  }
};

// Of score(0) to score(count - 1), which are each read twice.
template <Reading R, class V, class Score>
FASTCAL_INLINE RowSummary<V> summarise(int count, ScalarOf<V> inverse_temperature, Score score) {
  RowSummary<V> row{splat<V>(-kInfinity), splat<V>(-1), {}, {}, {}, {}, {}};
  FASTCAL_UNROLL_ON_DEVICE
  for (int c = 0; c < count; ++c) {
    row.argmax = score(c) > row.maximum ? splat<V>(c) : row.argmax;
    row.maximum = at_least(row.maximum, score(c));
  }
  const Tempering<R, V> tempering(row.maximum, inverse_temperature);
  FASTCAL_UNROLL_ON_DEVICE
  for (int c = 0; c < count; ++c) {
    row.add(row.argmax == splat<V>(c) ? splat<V>(kBlankScore<R>) : score(c), tempering);
  }
  return row;
}

// Swapping the two gives the same bits, so both partners of a shuffle get one answer.
template <Reading R, class V>
FASTCAL_INLINE RowSummary<V> merge(const RowSummary<V>& a, const RowSummary<V>& b,
                                   ScalarOf<V> inverse_temperature) {
  using T = ScalarOf<V>;
  const auto a_leads = (a.maximum > b.maximum) | ((a.maximum == b.maximum) & (a.argmax < b.argmax));
  const auto pick = [&](const RowSummary<V>& x, const RowSummary<V>& y) FASTCAL_LAMBDA {
    return RowSummary<V>{a_leads ? x.maximum : y.maximum, a_leads ? x.argmax : y.argmax,
                         a_leads ? x.rest : y.rest,       a_leads ? x.squares : y.squares,
                         a_leads ? x.first : y.first,     a_leads ? x.second : y.second,
                         at_most(x.least, y.least)};
  };
  RowSummary<V> row = pick(a, b);
  const RowSummary<V> other = pick(b, a);
  const Tempering<R, V> tempering(row.maximum, inverse_temperature);
  if constexpr (R == Reading::kProbs) {
    row.add(other.maximum, tempering);
    row.rest += other.rest;
    row.squares += other.squares;
  } else {
    // The other part's u all move down by d, and its own largest joins its sums.
    const V d = tempering(other.maximum), factor = softmax_term(d), mass = other.rest + T(1);
    row.rest += factor * mass;
    row.squares += factor * factor * (other.squares + T(1));
    row.first += factor * (other.first + d * mass);
    row.second += factor * (other.second + d * (T(2) * other.first + d * mass));
  }
  return row;
}

// What the spans so far have shown of a row.
struct CarriedRow {
  RowSummary<double> summary;
  double own;  // the label's logit, once its span has come
};
static_assert(sizeof(CarriedRow) == 8 * sizeof(double));

// Joins what was found in a span of row i to the earlier spans, and returns that whole.
FASTCAL_INLINE CarriedRow carry(const Rows& rows, int64_t i, CarriedRow part) {
  const ClassSpan& span = rows.span;
  if (span.first > 0) {
    const CarriedRow earlier = span.carried[i];
    part.summary.argmax += double(span.first);
    part.summary = merge<Reading::kLogits>(earlier.summary, part.summary, rows.inverse_temperature);
    if (rows.labels[i] < span.first) part.own = earlier.own;
  }
  return span.carried[i] = part;
}

}  // namespace fastcal
