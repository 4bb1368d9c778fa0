// The row pass: one read of each row, for its summary and then for its fields.
#pragma once

#include "cpu/simd/score_tiles.h"
#include "math/row_fields.h"

namespace fastcal::cpu::FASTCAL_ISA {

// The summaries of up to kTileRows rows, member by member.
template <class T>
struct Summaries {
  alignas(kVectorBytes) T maximum[kTileRows], argmax[kTileRows], rest[kTileRows],
      squares[kTileRows], first[kTileRows], second[kTileRows], least[kTileRows];

  FASTCAL_INLINE RowSummary<Vec<double>> widened(int64_t i) const {
    return {load_widened(maximum + i), load_widened(argmax + i), load_widened(rest + i),
            load_widened(squares + i), load_widened(first + i),  load_widened(second + i),
            load_widened(least + i)};
  }

  FASTCAL_INLINE RowSummary<T> at(int64_t i) const {
    return {maximum[i], argmax[i], rest[i], squares[i], first[i], second[i], least[i]};
  }

  // Takes one row or a vector of them.
  template <class V>
  FASTCAL_INLINE void set(int64_t i, const RowSummary<V>& row) {
    const auto put = [&](T* to, V value)
                         FASTCAL_LAMBDA { __builtin_memcpy(to + i, &value, sizeof value); };
    put(maximum, row.maximum), put(argmax, row.argmax), put(rest, row.rest);
    put(squares, row.squares), put(first, row.first), put(second, row.second);
    put(least, row.least);
  }
};

// Of a run of one row's classes, which it overwrites. `next` is where the scores after it start.
template <Reading R, class T>
FASTCAL_INLINE RowSummary<double> summarise_run(const Rows& rows, T* run, int64_t count,
                                                int64_t next) {
  using V = Vec<T>;
  const int64_t last = (count - 1) / kLanes<T> * kLanes<T>;
  V even = splat<V>(-kInfinity), odd = even;  // two chains, since each step waits for the last
  for (int64_t at = 0; at <= last; at += 2 * kLanes<T>) {
    even = at_least(even, load(run + at));
    odd = at_least(odd, load(run + at_most(at + kLanes<T>, last)));
  }
  const T maximum = reduce_lanes<T>(at_least(even, odd), Max{});
  const int64_t argmax = find_first(run, count, maximum);
  if (run[argmax] == maximum) {  // a whole vector is stored, so that loading it need not wait
    T* at = run + argmax / kLanes<T> * kLanes<T>;
    store(at, lane_indices<T>() == T(argmax % kLanes<T>) ? splat<V>(kBlankScore<R>) : load(at));
  }
  const Tempering<R, V> tempering(splat<V>(maximum), T(rows.inverse_temperature));
  const Lookahead look_ahead(rows.scores);
  RowSummary<V> sums{};
  for (int64_t at = 0; at <= last; at += kLanes<T>) {
    look_ahead(next + at);
    sums.add(load(run + at), tempering);
  }
  const auto total = [](V lanes) FASTCAL_LAMBDA { return reduce_lanes<T>(lanes, Sum{}); };
  return {maximum,
          double(argmax),
          total(sums.rest),
          total(sums.squares),
          total(sums.first),
          total(sums.second),
          -reduce_lanes<T>(-sums.least, Max{})};
}

template <Reading R, class T>
void summarise_long_rows(const Rows& rows, int64_t begin, int64_t count, Summaries<double>& found,
                         double* own) {
  alignas(kVectorBytes) T run[kRunLength<T>];
  const int64_t classes = rows.scores.classes;
  for (int64_t i = 0; i < count; ++i) {
    if (rows.labels[begin + i] == rows.ignore_index) continue;
    const int64_t start = offset_of(rows, begin + i);
    const int64_t next_row = offset_of(rows, at_most(begin + i + 1, rows.count - 1));
    RowSummary<double> row{};
    for (int64_t first = 0; first < classes; first += kRunLength<T>) {
      const int64_t length = at_most(kRunLength<T>, classes - first), end = first + length;
      load_scores(rows.scores, {start + first, 1, nullptr, length}, run, T(kBlankScore<R>));
      const uint64_t c = uint64_t(rows.labels[begin + i]) - rows.span.first - first;
      if (c < uint64_t(length)) own[i] = run[c];
      auto part = summarise_run<R>(rows, run, length, end < classes ? start + end : next_row);
      part.argmax += double(first);
      row = first ? merge<R>(row, part, rows.inverse_temperature) : part;
    }
    found.set(i, row);
  }
}

template <Reading R, class T>
void summarise_tiles(const Rows& rows, int64_t begin, int64_t count, Summaries<double>& found,
                     double* own) {
  using V = Vec<T>;
  alignas(kVectorBytes) T tile[kTileClasses<T>][kTileRows];
  Summaries<T> parts;
  int64_t room[kTileRows];
  const ScoreView& view = rows.scores;
  const Places places = places_of_rows(rows, begin, count, room);
  const Lookahead look_ahead(view);
  for (int64_t first = 0; first < view.classes; first += kTileClasses<T>) {
    const int width = int(at_most(kTileClasses<T>, view.classes - first));
    load_tile<R>(rows, places, first, width, tile);
    for (int64_t i = 0; own && i < count; ++i) {
      const uint64_t c = uint64_t(rows.labels[begin + i]) - rows.span.first - first;
      if (c < uint64_t(width)) own[i] = tile[c][i];
    }
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      const int64_t next = places.start + (kTileRows + i) * places.stride;
      const int64_t step = places.stride == 1 ? view.class_stride : kLanes<T>;
      for (int c = 0; c < width; ++c) look_ahead(next + (first + c) * step);
      auto part = summarise<R, V>(width, T(rows.inverse_temperature),
                                  [&](int c) FASTCAL_LAMBDA { return load(&tile[c][i]); });
      part.argmax += T(first);
      parts.set(i, part);
    }
    for (int64_t i = 0; i < count; i += kLanes<double>) {
      const auto part = parts.widened(i);
      found.set(i, first ? merge<R>(found.widened(i), part, rows.inverse_temperature) : part);
    }
  }
}

// Makes `rest` NaN where probabilities do not add up to 1.
FASTCAL_INLINE void check_sums(const Rows& rows, int64_t begin, int64_t count,
                               Summaries<double>& found) {
  for (int64_t at = 0; at < count; at += kLanes<double>) {
    const Vec<double> misses = sum_miss(found.widened(at));
    for (uint64_t off = lane_bits<double>(misses > kSumSlack); off; off &= off - 1) {
      const int64_t lane = __builtin_ctzll(off), i = at + lane;
      const auto explains = [&](auto stored) FASTCAL_LAMBDA {
        const int64_t offset = offset_of(rows, begin + i);
        return rounding_explains<decltype(stored)>(misses[lane], rows.scores, offset);
      };
      if (i < count && !visit_dtype(rows.scores.dtype, explains)) found.rest[i] = kNan;
    }
  }
}

FASTCAL_APART void store_fields(const Rows& rows, const RowOutputs& outputs, int64_t begin,
                                int64_t count, Summaries<double>& found, const double* own) {
  using V = Vec<double>;
  if (rows.reading == Reading::kProbs) check_sums(rows, begin, count, found);
  alignas(kVectorBytes) double labels[kTileRows], values[kRowFields][kTileRows];
  store(labels + (count - 1) / kLanes<double> * kLanes<double>, V{});
  const int64_t *given = rows.labels + begin, classes = rows.span.classes;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {  // -1 for an ignored row, and -2 for a label that is none
    const int32_t label = uint64_t(given[i]) < uint64_t(classes) ? int32_t(given[i]) : -2;
    labels[i] = given[i] == rows.ignore_index ? -1 : label;
  }
  for (int64_t i = 0; i < count; i += kLanes<double>) {
    const auto row = found.widened(i);
    const V label = load(labels + i);
    const auto counts = is_sound(row) & (label >= 0);
    row_fields(rows.reading, rows.inverse_temperature, outputs, row, label, load(own + i),
               [&](RowField field, V value) FASTCAL_LAMBDA {
                 store(&values[field][i], counts ? value : stand_in<V>(field, label == -1));
               });
  }
  const Dtype dtype = outputs.is_double ? Dtype::kFloat64 : Dtype::kFloat32;
  for (int field = 0; field < kRowFields; ++field) {
    const ScoreView view{outputs.fields[field], dtype, 1, 0, 1, {}, {}};
    if (view.data) store_scores(view, {begin, 1, nullptr, count}, values[field]);
  }
}

template <Reading R, class T>
void row_pass_as(const Rows& rows, const RowOutputs& outputs, int64_t begin, int64_t end) {
  Summaries<double> found{};
  alignas(kVectorBytes) double own[kTileRows] = {};
  for (; begin < end; begin += kTileRows) {
    const int64_t count = at_most(kTileRows, end - begin);
    if (has_long_rows(rows.scores)) {
      summarise_long_rows<R, T>(rows, begin, count, found, own);
    } else {
      const bool needs_own = needs_label_score(outputs) || rows.span.carried;
      summarise_tiles<R, T>(rows, begin, count, found, needs_own ? own : nullptr);
    }
    for (int64_t i = 0; R == Reading::kLogits && rows.span.carried && i < count; ++i) {
      const CarriedRow whole = carry(rows, begin + i, {found.at(i), own[i]});
      found.set(i, whole.summary);
      own[i] = whole.own;
    }
    store_fields(rows, outputs, begin, count, found, own);
  }
}

template <class T>
void row_pass(const Rows& rows, const RowOutputs& outputs, int64_t begin, int64_t end) {
  [[maybe_unused]] const FlushTinyResults flush;
  switch (rows.reading) {
    case Reading::kLogits:
      return row_pass_as<Reading::kLogits, T>(rows, outputs, begin, end);
    case Reading::kTemperedProbs:
      return row_pass_as<Reading::kTemperedProbs, T>(rows, outputs, begin, end);
    case Reading::kProbs:  // these need no exponential, and so can afford float64
      return row_pass_as<Reading::kProbs, double>(rows, outputs, begin, end);
  }
}

}  // namespace fastcal::cpu::FASTCAL_ISA
