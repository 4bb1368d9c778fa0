// The inner loops of the median: see cpu/median.cpp.
#pragma once

#include "cpu/simd/panel.h"
#include "cpu/simd/strips.h"

namespace fastcal::cpu::FASTCAL_ISA {

// Adds `axes` axes from `first`, at most a vector's, to the sum for points a[k] and b[k] in lane k.
template <class T, class Add>
FASTCAL_INLINE Vec<T> add_axes(Vec<T> sum, const T* const* a, const T* const* b, int64_t first,
                               int64_t axes, Add add) {
  Vec<T> differences[kLanes<T>];
  FASTCAL_UNROLL
  for (int k = 0; k < kLanes<T>; ++k) differences[k] = load(a[k] + first) - load(b[k] + first);
  transpose(differences);
  FASTCAL_UNROLL
  for (int k = 0; k < kLanes<T>; ++k) {
    if (k < axes) sum = add(sum, differences[k], Vec<T>{});
  }
  return sum;
}

// As sum_over_axes and in its order, so that a pair has one distance however that is found.
template <class T, class Add>
FASTCAL_APART Vec<T> sum_between(const T* const* a, const T* const* b, int64_t dim, Add add) {
  Vec<T> total{}, last{};
  int64_t first = 0;
  for (; first + kAxisRun <= dim; first += kAxisRun) {
    Vec<T> sum{};
    FASTCAL_UNROLL
    for (int at = 0; at < kAxisRun; at += kLanes<T>)
      sum = add_axes(sum, a, b, first + at, kLanes<T>, add);
    total += sum;
  }
  for (; first < dim; first += kLanes<T>) last = add_axes(last, a, b, first, dim - first, add);
  return total + last;
}

template <class T>
FASTCAL_INLINE Vec<T> squares_between(const PointBlocks<T>& points, const T* const* a,
                                      const T* const* b) {
  if (points.distance == Distance::kEuclidean) {
    return sum_between(a, b, points.dim, AddSquaredDifference{});
  }
  const Vec<T> distance = sum_between(a, b, points.dim, AddAbsoluteDifference{});
  return distance * distance;
}

template <class T>
void sample_squares(const PointBlocks<T>& points, const int64_t* pairs, int64_t count, T* squares) {
  [[maybe_unused]] const FlushTinyResults flush;
  for (int64_t at = 0; at < count; at += kLanes<T>, pairs += 2 * kLanes<T>) {
    const T *a[kLanes<T>], *b[kLanes<T>];
    for (int k = 0; k < kLanes<T>; ++k) {
      a[k] = points.by_row + pairs[2 * k] * points.dim;
      b[k] = points.by_row + pairs[2 * k + 1] * points.dim;
    }
    store(squares + at, squares_between(points, a, b));
  }
}

// Calls take(slot, place) for each set bit of some words of `Bits`, with slots that count up from
// `found`, and returns the next slot, which may get some place too. A branch on each bit could not
// be predicted, so they go a few at a time.
template <int Bits, int AtOnce, class Take>
FASTCAL_INLINE int64_t take_set_bits(const uint64_t* words, int64_t count, int64_t found,
                                     Take take) {
  for (int64_t index = 0; index < count; ++index) {
    uint64_t word = words[index];
    do {
      FASTCAL_UNROLL
      for (int step = 0; step < AtOnce; ++step) {
        take(found, index * Bits + unsigned(__builtin_ctzll(word | uint64_t{1} << (Bits - 1))));
        found += word != 0;
        word &= word - 1;
      }
    } while (word);
  }
  return found;
}

// Ties with either end are only counted: a confident network can put most pairs at one distance.
template <class T>
struct LaneCounts {
  Bracket<T> bracket;
  Mask<T> below_low{}, through_low{}, through_high{};

  // Returns a bit for each lane that is strictly inside.
  FASTCAL_INLINE uint64_t count(Vec<T> square) {
    const Mask<T> not_past_low = square <= bracket.low;
    below_low -= square < bracket.low;
    through_low -= not_past_low;
    through_high -= square <= bracket.high;
    return lane_bits<T>(~not_past_low & (square < bracket.high));
  }

  FASTCAL_INLINE void add_to(BracketCounts& counts, int64_t more_below = 0) const {
    counts.below_low += more_below + total(below_low);
    counts.through_low += more_below + total(through_low);
    counts.through_high += more_below + total(through_high);
  }

  static FASTCAL_INLINE int64_t total(Mask<T> lanes) {
    int64_t sum = 0;
    for (int lane = 0; lane < kLanes<T>; ++lane) sum += lanes[lane];
    return sum;
  }
};

template <class T>
int64_t scan_squares(const PointBlocks<T>& points, Tile tile, Bracket<T> bracket,
                     BracketCounts& counts, T* inside) {
  constexpr int kWord = kLanes<T> > 2 ? 64 : 32;  // squares at a time; a panel has a multiple
  [[maybe_unused]] const FlushTinyResults flush;
  alignas(kVectorBytes) T squares[kPanelRows * kMaxBlock];
  uint64_t words[kPanelRows * kMaxBlock / kWord];
  LaneCounts<T> lanes{bracket};
  int64_t found = 0;
  for_each_panel(points, tile, [&](Panel panel) FASTCAL_LAMBDA {
    panel_squares(points, panel, squares);
    const int64_t count = kPanelRows * panel.length / kWord;
    for (int64_t index = 0; index < count; ++index) {
      uint64_t word = 0;
      FASTCAL_UNROLL
      for (int at = 0; at < kWord; at += kLanes<T>) {
        word |= lanes.count(load(squares + index * kWord + at)) << at;
      }
      words[index] = word;
    }
    found = take_set_bits<kWord, 4>(words, count, found,
                                    [&](int64_t slot, int64_t at)
                                        FASTCAL_LAMBDA { inside[slot] = squares[at]; });
  });
  lanes.add_to(counts);
  return found;
}

// Counts the pairs of two strips that are surely below the bracket, and lists the unsure ones as
// places in a [block][strip] array, from slot `found`. Returns the next slot.
FASTCAL_APART inline int64_t screen_strips(const ScreenWork& work, int64_t row, int64_t column,
                                           int64_t& below, uint16_t* unsure, int64_t found) {
  using V = Vec<int32_t>;
  alignas(kVectorBytes) int32_t products[kSquare];
  multiply_strips(work.rows + row * work.words, work.rows + column * work.words, work.words,
                  products);
  const int64_t filled = at_most<int64_t>(kStrip, work.points.count - column);
  const Bracket<int32_t> bracket = work.unsure;
  const int64_t first_place = row % work.block * kStrip;
  const int32_t* row_squares = work.half_squares + row;
  if (row == column || filled < kStrip) {  // what is no pair i < j < count is put far above
    for (int i = 0; i < kStrip; ++i) {
      for (int j = 0; j < kStrip; ++j) {
        if (j < filled && row + i < column + j) continue;
        products[i * kStrip + j] = row_squares[i] + work.half_squares[column + j] - INT32_MAX;
      }
    }
  }
  constexpr int kWord = 48, kWordRows = kWord / kStrip;
  uint64_t words[kSquare / kWord], any = 0;
  V lanes_below{};
  for (int i = 0; i < kStrip; i += kWordRows) {
    uint64_t word = 0;
    FASTCAL_UNROLL
    for (int at = 0; at < kWord; at += kFloatLanes) {
      const V half_square = row_squares[i + at / kStrip] +
                            load(work.half_squares + column + at % kStrip) -
                            load(products + i * kStrip + at);
      const V is_below = half_square < bracket.low;
      lanes_below -= is_below;
      word |= lane_bits<float>(is_below | (half_square > bracket.high)) << at;
    }
    any |= words[i / kWordRows] = word ^ ((uint64_t{1} << kWord) - 1);
  }
  below += LaneCounts<float>::total(lanes_below);
  return take_set_bits<kWord, 2>(words, any ? kSquare / kWord : 0, found,
                                 [&](int64_t slot, int64_t at)
                                     FASTCAL_LAMBDA { unsure[slot] = uint16_t(first_place + at); });
}

// As scan_squares, and with the same answer: see cpu/rounded_points.h.
inline int64_t screen_squares(const ScreenWork& work, Tile tile, BracketCounts& counts,
                              float* inside) {
  [[maybe_unused]] const FlushTinyResults flush;
  const PointBlocks<float>& points = work.points;
  const Span rows = span_of(tile.first, work.block, points.count);
  const Span columns = span_of(tile.second, work.block, points.count);
  const auto point = [&](int64_t index) {
    return points.by_row + work.sources[index] * points.dim;
  };
  uint16_t unsure[kProductBlocks.largest * kStrip + 1];
  LaneCounts<float> lanes{work.bracket};
  int64_t below = 0, found = 0;
  for (int64_t column = columns.first; column < columns.first + columns.count; column += kStrip) {
    int64_t listed = 0;
    for (int64_t row = rows.first; row < rows.first + rows.count && row <= column; row += kStrip) {
      // Without signs no product is negative, so short points are near each other whatever it is.
      if (work.largest && row != column &&
          work.largest[row / kStrip] + work.largest[column / kStrip] < work.unsure.low) {
        below += kStrip * at_most<int64_t>(kStrip, points.count - column);
      } else {
        listed = screen_strips(work, row, column, below, unsure, listed);
      }
    }
    for (int64_t at = 0; at < listed; at += kFloatLanes) {
      const float *a[kFloatLanes], *b[kFloatLanes];
      for (int k = 0; k < kFloatLanes; ++k) {
        const unsigned place = unsure[at_most(at + k, listed - 1)];
        a[k] = point(rows.first + place / kStrip);
        b[k] = point(column + place % kStrip);
      }
      const Vec<float> squares = first_lanes<float>(listed - at) ? squares_between(points, a, b)
                                                                 : splat<Vec<float>>(kInfinity);
      const uint64_t word = lanes.count(squares);
      FASTCAL_UNROLL
      for (int k = 0; k < kFloatLanes; ++k) {
        inside[found] = squares[k];
        found += word >> k & 1;
      }
    }
  }
  lanes.add_to(counts, below);
  return found;
}

}  // namespace fastcal::cpu::FASTCAL_ISA
