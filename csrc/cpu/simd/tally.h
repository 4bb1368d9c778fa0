// Bins the pairs of some rows: see cpu/tally.cpp.
#pragma once

#include "cpu/simd/score_tiles.h"
#include "math/bins.h"
#include "math/row_summary.h"

namespace fastcal::cpu::FASTCAL_ISA {

inline void tally(const TallyProblem& given, const BinTotals& target, int64_t begin, int64_t end) {
  // Copies, so that the compiler knows that the sums do not change them.
  const TallyProblem problem = given;
  const BinTotals totals = target;
  for (int64_t i = begin; i < end; ++i) {
    const int64_t set = problem.sets ? problem.sets[i] : 0;
    const double weight = problem.weights ? problem.weights[i] : 1;
    if (weight == 0 || !is_class(set, totals.sets)) continue;
    add_pair(totals, set, problem.forecasts[i], problem.outcomes[i], weight);
  }
}

// For `length` classes from `first` on, at most kTallyClasses.
template <class T>
void class_tally(const ClassTallyProblem& problem, const BinTotals& totals, int64_t first,
                 int64_t length, int64_t begin, int64_t end) {
  using V = Vec<double>;
  [[maybe_unused]] const FlushTinyResults flush;
  const Rows& rows = problem.rows;
  const int64_t stride = rows.scores.class_stride;
  const bool from_logits = rows.reading == Reading::kLogits, is_full = totals.fields == kBinFields;
  const double edge = first_edge(totals);
  const Lookahead look_ahead(rows.scores);
  alignas(kVectorBytes) T run[kTallyClasses];
  alignas(kVectorBytes) Bulk<double[kTallyClasses]> bulk{};
  const auto add = [](double* to, V value) FASTCAL_LAMBDA { store(to, load(to) + value); };

  for (int64_t i = begin; i < end; ++i) {
    const double weight = problem.weights ? problem.weights[i] : 1;
    if (weight == 0) continue;
    const int64_t next = offset_of(rows, at_most(i + 1, end - 1)) + first * stride;
    load_scores(rows.scores, {offset_of(rows, i) + first * stride, stride, nullptr, length}, run,
                T(from_logits ? -kInfinity : 0));
    const Tempering<Reading::kLogits, Vec<T>> tempering(splat<Vec<T>>(problem.maximum[i]), 1);
    for (int64_t at = 0; at < length; at += kLanes<T>) {
      look_ahead(next + at * stride);
      if (from_logits) store(run + at, softmax_term(tempering(load(run + at))));
    }
    const double scale = from_logits ? problem.confidence[i] : 1;
    const int64_t label = is_class(rows.labels[i], totals.sets) ? rows.labels[i] - first : -1;
    for (int64_t at = 0; at < length; at += kLanes<double>) {
      const V probs = load_widened(run + at) * scale;
      const auto is_apart = (probs > edge) | (lane_indices<double>() == double(label - at));
      const V weights = is_apart ? V{} : splat<V>(weight);
      add(bulk.forecast + at, weights * probs);
      add(bulk.weight + at, weights);
      if (is_full) {
        add(bulk.square + at, weights * weight);
        add(bulk.count + at, is_apart ? V{} : splat<V>(1));
      }
      for (uint64_t apart = lane_bits<double>(is_apart); apart; apart &= apart - 1) {
        const int64_t c = at + __builtin_ctzll(apart);
        if (c < length) add_pair(totals, first + c, run[c] * scale, c == label, weight);
      }
    }
  }
  for (int64_t c = 0; c < length; ++c) {
    add_bulk(totals, first + c, {bulk.forecast[c], bulk.weight[c], bulk.square[c], bulk.count[c]});
  }
}

}  // namespace fastcal::cpu::FASTCAL_ISA
