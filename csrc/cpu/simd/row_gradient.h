// The gradient of the row pass by the logits, from one more read of them.
#pragma once

#include "cpu/simd/score_tiles.h"
#include "math/row_fields.h"

namespace fastcal::cpu::FASTCAL_ISA {

template <class T>
FASTCAL_APART RowGradient gradient_of_row(const Rows& rows, const RowGradients& gradients,
                                          int64_t i) {
  return RowGradient::of<T>(rows, gradients, i);
}

// Writes the values that the formula does not give, for `length` classes from `first` on.
template <class T>
FASTCAL_INLINE void set_exceptions(const RowGradient& g, int64_t first, int64_t length, T* values,
                                   int64_t stride) {
  for (int64_t c = 0; g.is_ignored && c < length; ++c) values[c * stride] = 0;
  if (g.top >= first && g.top < first + length) values[(g.top - first) * stride] = T(g.at_top);
  if (g.label >= first && g.label < first + length) {
    values[(g.label - first) * stride] = T(g.at_label);
  }
}

template <class T>
void gradient_of_long_row(const Rows& rows, const RowGradients& gradients, int64_t i) {
  using V = Vec<T>;
  alignas(kVectorBytes) T run[kRunLength<T>];
  const ScoreView& target = gradients.logits;
  const RowGradient g = gradient_of_row<T>(rows, gradients, i);
  const Tempering<Reading::kLogits, V> tempering(splat<V>(g.maximum), T(rows.inverse_temperature));
  const V constant = splat<V>(g.constant), by_gap = splat<V>(g.by_gap),
          by_term = splat<V>(g.by_term);
  const Lookahead look_ahead(rows.scores);
  const int64_t from = offset_of(rows, i), to = offset_of(target, i);
  for (int64_t first = 0; first < target.classes; first += kRunLength<T>) {
    const int64_t length = at_most(kRunLength<T>, target.classes - first);
    if (!g.is_ignored) {
      load_scores(rows.scores, {from + first, 1, nullptr, length}, run, T(0));
      for (int64_t at = 0; at < length; at += kLanes<T>) {
        look_ahead(from + first + length + at);
        store(run + at, logit_gradient(tempering(load(run + at)), constant, by_gap, by_term));
      }
    }
    set_exceptions(g, first, length, run, 1);
    const int64_t stride = target.class_stride;
    store_scores(target, {to + first * stride, stride, nullptr, length}, run);
  }
}

template <class T>
void gradient_of_tiles(const Rows& rows, const RowGradients& gradients, int64_t begin,
                       int64_t count) {
  using V = Vec<T>;
  alignas(kVectorBytes) T tile[kTileClasses<T> * kTileRows];
  alignas(kVectorBytes) T maximum[kTileRows] = {}, constant[kTileRows] = {}, by_gap[kTileRows] = {},
                          by_term[kTileRows] = {};
  RowGradient each[kTileRows];
  for (int64_t i = 0; i < count; ++i) {
    const RowGradient& g = each[i] = gradient_of_row<T>(rows, gradients, begin + i);
    maximum[i] = T(g.maximum), constant[i] = T(g.constant);
    by_gap[i] = T(g.by_gap), by_term[i] = T(g.by_term);
  }
  const ScoreView &source = rows.scores, &target = gradients.logits;
  int64_t room[2][kTileRows];
  const Places from = places_of_rows(rows, begin, count, room[0]);
  const Places to = places_of_rows(target, nullptr, begin, count, room[1]);
  for (int64_t first = 0; first < target.classes; first += kTileClasses<T>) {
    const int64_t width = at_most(kTileClasses<T>, target.classes - first);
    for (int64_t c = 0; c < width; ++c) {
      T* column = tile + c * kTileRows;
      load_scores(source, from.moved((first + c) * source.class_stride), column, T(0));
      for (int64_t i = 0; i < count; i += kLanes<T>) {
        const V u = Tempering<Reading::kLogits, V>(load(maximum + i),
                                                   T(rows.inverse_temperature))(load(column + i));
        store(column + i,
              logit_gradient(u, load(constant + i), load(by_gap + i), load(by_term + i)));
      }
    }
    for (int64_t i = 0; i < count; ++i) set_exceptions(each[i], first, width, tile + i, kTileRows);
    for (int64_t c = 0; c < width; ++c) {
      store_scores(target, to.moved((first + c) * target.class_stride), tile + c * kTileRows);
    }
  }
}

template <class T>
void row_gradient(const Rows& rows, const RowGradients& gradients, int64_t begin, int64_t end) {
  [[maybe_unused]] const FlushTinyResults flush;
  if (has_long_rows(rows.scores)) {
    for (; begin < end; ++begin) gradient_of_long_row<T>(rows, gradients, begin);
  }
  for (; begin < end; begin += kTileRows) {
    gradient_of_tiles<T>(rows, gradients, begin, at_most(kTileRows, end - begin));
  }
}

}  // namespace fastcal::cpu::FASTCAL_ISA
