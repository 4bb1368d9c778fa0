// From a row's summary to its verdict and its fields, in float64, and from those to its gradient.
#pragma once

#include "math/row_summary.h"
#include "math/scores.h"

namespace fastcal {

// What probabilities may be off by. The twin in fastcal/reference/_rows.py has the same rules.
constexpr double kRangeSlack = 1e-4;
constexpr double kSumSlack = 0.01;  // enough for bfloat16

// Whether the row was printed with two to five decimals, and that explains what its sum misses.
template <class Stored>
FASTCAL_INLINE bool rounding_explains(double miss, const ScoreView& view, int64_t offset) {
  const Stored* row = static_cast<const Stored*>(view.data) + offset;
  for (double scale = 1e2; scale <= 1e5 && miss <= at_most(0.501 * view.classes / scale, 0.5);
       scale *= 10) {
    int64_t c = 0;
    for (; c < view.classes; ++c) {
      const double units = widen(row[c * view.class_stride]) * scale;
      if (!(magnitude(units - rint(units)) <= 1e-6 * units)) break;
    }
    if (c == view.classes) return true;
  }
  return false;
}

// How far probabilities are from adding up to 1.
template <class V>
FASTCAL_INLINE V sum_miss(const RowSummary<V>& row) {
  return magnitude(row.maximum + row.rest - 1.0);
}

// Whether the scores are valid, leaving their sum aside.
template <class V>
FASTCAL_INLINE auto is_sound(const RowSummary<V>& row) {
  return (magnitude(row.maximum) <= Number<double>::kLargest) & (row.rest == row.rest) &
         (row.least >= -kRangeSlack);
}

FASTCAL_INLINE bool needs_label_score(const RowOutputs& outputs) {
  return outputs.fields[kNll] || outputs.fields[kBrier] || outputs.fields[kMargin];
}

// ln(1 + x) for x >= 0. The second term puts back what rounding the sum lost.
template <class V>
FASTCAL_INLINE V log_one_plus(V x) {
  const V sum = x + ScalarOf<V>(1);
  return logarithm(sum) + (x - (sum - ScalarOf<V>(1))) / sum;
}

// The natural logarithm of a probability, which may be subnormal.
template <class V>
FASTCAL_INLINE V log_of_probability(V p) {
  const auto is_tiny = p < 1e-300;
  const V lifted = is_tiny ? at_least(p, V{}) * 0x1p60 : p;
  return logarithm(lifted) - (is_tiny ? splat<V>(60 * kLn2) : V{});
}

// Calls store(field, value) for each field that is wanted. `own` is the label's score.
template <class V, class Store>
FASTCAL_INLINE void row_fields(Reading reading, double inverse_temperature,
                               const RowOutputs& outputs, const RowSummary<V>& row, V label, V own,
                               Store store) {
  const auto give = [&](RowField field, auto value) FASTCAL_LAMBDA {
    if (outputs.fields[field]) store(field, value());
  };
  const auto is_right = row.argmax == label;
  give(kPredicted, [&]() FASTCAL_LAMBDA { return row.argmax; });
  give(kMaximum, [&]() FASTCAL_LAMBDA { return row.maximum; });
  give(kRest, [&]() FASTCAL_LAMBDA { return row.rest; });
  give(kSquares, [&]() FASTCAL_LAMBDA { return row.squares; });
  if (reading == Reading::kProbs) {
    const V top = row.maximum;
    give(kConfidence, [&]() FASTCAL_LAMBDA { return top; });
    give(kNll, [&]() FASTCAL_LAMBDA { return V{} - log_of_probability(own); });
    give(kBrier, [&]() FASTCAL_LAMBDA {
      return row.squares + (is_right ? (1.0 - top) * (1.0 - top) : 1.0 - 2.0 * own + top * top);
    });
    return;
  }
  const V confidence = 1.0 / (1.0 + row.rest), mean = row.first * confidence;
  V margin = row.maximum - own;
  if (reading == Reading::kTemperedProbs && needs_label_score(outputs)) {
    margin = V{} - log_of_probability(own / row.maximum);
  }
  const V own_gap = -inverse_temperature * margin;
  give(kConfidence, [&]() FASTCAL_LAMBDA { return confidence; });
  give(kMean, [&]() FASTCAL_LAMBDA { return mean; });
  give(kVariance, [&]() FASTCAL_LAMBDA { return row.second * confidence - mean * mean; });
  give(kMargin, [&]() FASTCAL_LAMBDA { return margin; });
  give(kNll, [&]() FASTCAL_LAMBDA { return log_one_plus(row.rest) - own_gap; });
  give(kEntropy, [&]() FASTCAL_LAMBDA { return log_one_plus(row.rest) - mean; });
  give(kBrier, [&]() FASTCAL_LAMBDA {
    const V square = confidence * confidence;
    return is_right ? (row.rest * row.rest + row.squares) * square
                    : 1.0 - 2.0 * exponential(own_gap) * confidence + (1.0 + row.squares) * square;
  });
}

// What a row that is not counted gets in place of a field.
template <class V, class Mask>
FASTCAL_INLINE V stand_in(RowField field, Mask is_ignored) {
  return field == kPredicted ? splat<V>(-1) : is_ignored ? V{} : splat<V>(kNan);
}

// The gradient by a logit is e^u (constant + by_gap u + by_term e^u). That would cancel at the
// label and at the predicted class, which have values of their own.
struct RowGradient {
  bool is_ignored;
  int64_t label = -1, top = -1;  // from the span's first class; -1 if the row is not counted
  double maximum = 0, constant = kNan, by_gap = 0, by_term = 0, at_label = 0, at_top = 0;

  // `T` is the type of the fields.
  template <class T>
  static FASTCAL_INLINE RowGradient of(const Rows& rows, const RowGradients& gradients, int64_t i) {
    const auto saved = [&](RowField field) FASTCAL_LAMBDA {
      return double(static_cast<const T*>(gradients.saved.fields[field])[i]);
    };
    const auto upstream = [&](RowField field) FASTCAL_LAMBDA {
      return rows.inverse_temperature * static_cast<const T*>(gradients.upstream.fields[field])[i];
    };
    RowGradient g{rows.labels[i] == rows.ignore_index};
    const int64_t classes = rows.span.classes;
    const double predicted = saved(kPredicted);
    if (!is_class(rows.labels[i], classes) || !(predicted >= 0 && predicted < classes)) return g;
    g.label = rows.labels[i] - rows.span.first;
    g.top = int64_t(predicted) - rows.span.first;
    g.maximum = saved(kMaximum);
    const double u = at_least(-rows.inverse_temperature * saved(kMargin), kLowestGap);
    const double rest = saved(kRest), squares = saved(kSquares), mean = saved(kMean);
    const double c = 1 / (1 + rest), p = c * exponential(u), collision = c * c * (1 + squares);
    const double nll = upstream(kNll), confidence = upstream(kConfidence),
                 entropy = upstream(kEntropy), brier = 2 * upstream(kBrier);
    const double top_excess = c * c * (rest - squares);  // c less the sum of p^2
    const double shared = confidence * c * rest + entropy * mean;
    const bool is_right = g.label == g.top;
    g.constant = c * (nll - confidence * c + entropy * mean +
                      brier * (is_right ? top_excess : p - collision));
    g.by_gap = -c * entropy;
    g.by_term = c * c * brier;
    if (is_right) {
      g.at_label = g.at_top = c * (shared - nll * rest - brier * c * c * (rest * rest + squares));
    } else {
      g.at_top = c * (shared + nll + brier * (top_excess + p));
      g.at_label = nll * (p - 1) -
                   p * (confidence * c + entropy * (u - mean) + brier * (1 - 2 * p + collision));
    }
    return g;
  }
};

template <class V>
FASTCAL_INLINE V logit_gradient(V u, V constant, V by_gap, V by_term) {
  u = at_most(u, V{});  // A logit that was computed anew may pass the saved maximum by rounding.
  const V e = softmax_term(u);
  return e * (constant + by_gap * u + by_term * e);
}

}  // namespace fastcal
