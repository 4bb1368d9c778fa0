// The ladder of temperatures over some rows: see math/ladder.h.
#pragma once

#include "cpu/simd/score_tiles.h"
#include "math/ladder.h"

namespace fastcal::cpu::FASTCAL_ISA {

// Vectors of gaps that climb together. With their terms they stay in L1.
constexpr int64_t kClimbers = 128;

// Adds the gaps to `Count` rungs of a chain, whose sums just fit in registers.
template <int Count, class V>
FASTCAL_INLINE void climb_rungs(const V* gaps, V* terms, int64_t count, RungSums<V>* first_rung) {
  RungSums<V> sums[Count];
  FASTCAL_UNROLL
  for (int step = 0; step < Count; ++step) sums[step] = first_rung[2 * step];
  for (int64_t at = 0; at < count; ++at) {
    const V gap = gaps[at], square = gap * gap;
    V term = terms[at];
    FASTCAL_UNROLL
    for (int step = 0; step < Count; ++step) term = sums[step].add(term, gap, square);
    terms[at] = term;
  }
  FASTCAL_UNROLL
  for (int step = 0; step < Count; ++step) first_rung[2 * step] = sums[step];
}

template <class T>
FASTCAL_APART void climb(const Vec<T>* gaps, int64_t count, RungSums<Vec<T>>* rungs) {
  constexpr int kLower = 4;
  // Beside the predicted class's term of 1, even millions of terms below this add up to nothing.
  constexpr T kNegligible = -10 * T(sizeof(T));
  Vec<T> terms[kClimbers], nearest = gaps[0];
  for (int64_t at = 1; at < count; ++at) nearest = at_least(nearest, gaps[at]);
  const T nearest_gap = reduce_lanes<T>(nearest, Max{});
  for (int chain = 0; chain < kChains; ++chain) {
    const T rate = T(first_rate(chain));
    if (nearest_gap * rate < kNegligible) continue;
    for (int64_t at = 0; at < count; ++at) terms[at] = softmax_term(gaps[at] * rate);
    climb_rungs<kLower>(gaps, terms, count, rungs + rung_of(chain, 0));
    if (nearest_gap * rate * (1 << kLower) < kNegligible) continue;
    climb_rungs<kChainLength - kLower>(gaps, terms, count, rungs + rung_of(chain, kLower));
  }
}

// With a class in each lane, and at the end a rung in each.
template <Reading R, class T>
void ladder_of_long_row(const LadderProblem& problem, double* sums, int64_t i) {
  using V = Vec<T>;
  constexpr int64_t kLength = kClimbers * kLanes<T>, kPadded = 2 * kWidestVector;
  static_assert(kRungs <= kPadded);
  const ScoreView& view = problem.rows.scores;
  const Tempering<R, V> tempering(splat<V>(problem.maximum[i]), 1);
  const Lookahead look_ahead(view);
  const int64_t start = offset_of(problem.rows, i), top = int64_t(problem.predicted[i]);
  alignas(kVectorBytes) T run[kLength];
  V gaps[kClimbers];
  RungSums<V> rungs[kRungs] = {};
  for (int64_t first = 0; first < view.classes; first += kLength) {
    const int64_t length = at_most(kLength, view.classes - first);
    load_scores(view, {start + first, 1, nullptr, length}, run, T(kBlankScore<R>));
    if (top >= first && top < first + length) run[top - first] = T(kBlankScore<R>);
    int64_t count = 0;
    for (int64_t at = 0; at < length; at += kLanes<T>) {
      look_ahead(start + first + length + at);
      gaps[count++] = tempering(load(run + at));
    }
    climb<T>(gaps, count, rungs);
  }
  alignas(kVectorBytes) T rest[kPadded] = {}, first[kPadded] = {}, second[kPadded] = {};
  for (int k = 0; k < kRungs; ++k) {
    rest[k] = reduce_lanes<T>(rungs[k].rest, Sum{});
    first[k] = reduce_lanes<T>(rungs[k].first, Sum{});
    second[k] = reduce_lanes<T>(rungs[k].second, Sum{});
  }
  alignas(kVectorBytes) T found[kRungFields][kPadded];
  for (int k = 0; k < kRungs; k += kLanes<T>) {
    RungSums<V>{load(rest + k), load(first + k), load(second + k)}.fields(
        [&](int field, V values) FASTCAL_LAMBDA { store(found[field] + k, values); });
  }
  const double weight = problem.weights ? problem.weights[i] : 1;
  for (int k = 0; k < kRungs; ++k) {
    for (int field = 0; field < kRungFields; ++field) {
      sums[k * kRungFields + field] += weight * found[field][k];
    }
  }
}

// With a row in each lane, for up to kTileRows of them.
template <Reading R, class T>
void ladder_of_tile(const LadderProblem& problem, double* sums, int64_t begin, int64_t count) {
  using V = Vec<T>;
  const Rows& rows = problem.rows;
  const int64_t classes = rows.scores.classes;
  alignas(kVectorBytes) T maximum[kTileRows] = {}, top[kTileRows] = {}, weights[kTileRows] = {};
  for (int64_t i = 0; i < count; ++i) {
    maximum[i] = T(problem.maximum[begin + i]), top[i] = T(problem.predicted[begin + i]);
    weights[i] = problem.weights ? T(problem.weights[begin + i]) : 1;
  }
  V totals[kRungs][kRungFields] = {};
  for (int64_t i = 0; i < count; i += kLanes<T>) {
    int64_t room[kLanes<T>];
    const Places places =
        places_of_rows(rows, begin + i, at_most<int64_t>(kLanes<T>, count - i), room);
    const Tempering<R, V> tempering(load(maximum + i), 1);
    const auto exists = lane_indices<T>() < T(places.count);
    RungSums<V> rungs[kRungs] = {};
    for (int64_t first = 0; first < classes; first += kClimbers) {
      const int width = int(at_most(kClimbers, classes - first));
      alignas(kVectorBytes) T tile[kClimbers][kLanes<T>];
      load_tile<R>(rows, places, first, width, tile);
      V gaps[kClimbers];
      for (int c = 0; c < width; ++c) {
        const auto is_other = exists & (load(top + i) != T(first + c));
        gaps[c] = is_other ? tempering(load(tile[c])) : splat<V>(kLowestGap);
      }
      climb<T>(gaps, width, rungs);
    }
    const V weight = load(weights + i);
    for (int k = 0; k < kRungs; ++k) {
      rungs[k].fields([&](int field, V values)
                          FASTCAL_LAMBDA { totals[k][field] += weight * values; });
    }
  }
  for (int k = 0; k < kRungs; ++k) {
    for (int field = 0; field < kRungFields; ++field) {
      sums[k * kRungFields + field] += reduce_lanes<T>(totals[k][field], Sum{});
    }
  }
}

template <Reading R, class T>
void row_ladder_as(const LadderProblem& problem, double* sums, int64_t begin, int64_t end) {
  if (has_long_rows(problem.rows.scores)) {
    for (; begin < end; ++begin) ladder_of_long_row<R, T>(problem, sums, begin);
  }
  for (; begin < end; begin += kTileRows) {
    ladder_of_tile<R, T>(problem, sums, begin, at_most(kTileRows, end - begin));
  }
}

template <class T>
void row_ladder(const LadderProblem& problem, double* sums, int64_t begin, int64_t end) {
  [[maybe_unused]] const FlushTinyResults flush;
  if (problem.rows.reading == Reading::kLogits) {
    row_ladder_as<Reading::kLogits, T>(problem, sums, begin, end);
  } else {
    row_ladder_as<Reading::kTemperedProbs, T>(problem, sums, begin, end);
  }
}

}  // namespace fastcal::cpu::FASTCAL_ISA
