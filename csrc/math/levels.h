// How rows of probabilities become the points and residuals of a batch of kernel sums.
#pragma once

#include "math/scores.h"
#include "pair_problems.h"

namespace fastcal {

// A row gives `dim` coordinates to each of `batch` sums. Its `index` counts through all of them.
struct LevelShape {
  int64_t batch, dim;
  double stretch;  // true distances over those of the stored points

  FASTCAL_INLINE int64_t width() const { return batch * dim; }
  // Where a coordinate is in a [batch][rows][dim] array.
  FASTCAL_INLINE int64_t place(int64_t row, int64_t index, int64_t rows) const {
    return batch == 1 ? row * dim + index : index * rows + row;
  }
};

// Whether numbers with this sum and least value are a distribution, up to rounding.
// Twin: not_probabilities in fastcal/reference.
FASTCAL_INLINE bool is_distribution(double sum, double least, int64_t classes) {
  const double miss = magnitude(sum - 1);
  return least >= -1e-3 && miss <= 0.01 + 5e-4 * double(classes) && miss <= 0.5;
}

// One row of a problem, as it lies. T is the type that it is computed in.
template <class T>
struct LabelledRow {
  const SmmdProblem& problem;
  int64_t start, label;
  int64_t top = 0;  // the first largest class, for the levels that need it

  FASTCAL_INLINE LabelledRow(const SmmdProblem& problem, int64_t row)
      : problem(problem), start(row * problem.classes), label(problem.labels[row]) {}

  template <class Stored>
  FASTCAL_INLINE T read(const void* values, int64_t column) const {
    return widen(static_cast<const Stored*>(values)[start + column]);
  }

  FASTCAL_INLINE T prob(int64_t column) const {
    if (sizeof(T) == 8 || problem.dtype == Dtype::kFloat32) return read<T>(problem.probs, column);
    return problem.dtype == Dtype::kBfloat16 ? read<Bfloat16>(problem.probs, column)
                                             : read<Float16>(problem.probs, column);
  }

  FASTCAL_INLINE T target(int64_t column) const {
    return problem.targets ? read<T>(problem.targets, column) : T(label == column);
  }
};

template <class Point>
struct Coordinate {
  Point point, target;
};

// The canonical and marginal levels: every column is used as given.
template <class T>
struct GivenRows {
  using Point = T;
  static constexpr bool kNeedsTop = false;
  static FASTCAL_INLINE Coordinate<T> read(const LabelledRow<T>& row, int64_t index) {
    return {row.prob(index), row.target(index)};
  }
  // The index of the coordinate that a column moves.
  static FASTCAL_INLINE int64_t index_of(int64_t column) { return column; }
  // The loss's slope by a column, from its slope by that coordinate.
  static FASTCAL_INLINE T gradient(const LabelledRow<T>&, int64_t, double slope) {
    return T(slope);
  }
};

template <class T>
struct TopLabelRows {
  using Point = T;
  static constexpr bool kNeedsTop = true;
  static FASTCAL_INLINE Coordinate<T> read(const LabelledRow<T>& row, int64_t) {
    return {row.prob(row.top), row.target(row.top)};
  }
  static FASTCAL_INLINE int64_t index_of(int64_t) { return 0; }
  static FASTCAL_INLINE T gradient(const LabelledRow<T>& row, int64_t column, double slope) {
    return column == row.top ? T(slope) : T(0);
  }
};

// Two classes: the row (1 - s, s) with s = p1 / (p0 + p1), of which one number is stored. In
// float64, since float32 cannot tell confident rows apart near s = 1.
template <class T>
struct BinaryRows {
  using Point = double;
  static constexpr bool kNeedsTop = false;
  static FASTCAL_INLINE double total(const LabelledRow<T>& row) {
    return double{row.prob(0)} + row.prob(1);
  }
  static FASTCAL_INLINE bool stores_first(const LabelledRow<T>& row) {
    if (row.problem.level != Level::kTopLabel) return false;
    const double s = row.prob(1) / total(row);
    return 1 - s >= s;
  }
  static FASTCAL_INLINE Coordinate<double> read(const LabelledRow<T>& row, int64_t) {
    const double s = row.prob(1) / total(row);
    const bool first = stores_first(row);
    return {first ? 1 - s : s, row.target(first ? 0 : 1)};
  }
  static FASTCAL_INLINE int64_t index_of(int64_t) { return 0; }
  static FASTCAL_INLINE T gradient(const LabelledRow<T>& row, int64_t column, double slope) {
    const double sum = total(row);
    return T((stores_first(row) == (column == 0) ? slope : -slope) / sum *
             (row.prob(1 - column) / sum));
  }
};

// Calls visitor(T{}, Rows{}, shape) with the problem's number type and way of reading rows.
template <class Visitor>
void visit_level(const SmmdProblem& problem, Visitor visitor) {
  const auto visit = [&](auto zero) {
    using T = decltype(zero);
    const bool canonical = problem.level == Level::kCanonical;
    if (problem.classes == 2) {  // whose two marginal sums are equal
      visitor(zero, BinaryRows<T>{}, LevelShape{1, 1, canonical ? kSqrt2 : 1});
    } else if (problem.level == Level::kTopLabel) {
      visitor(zero, TopLabelRows<T>{}, LevelShape{1, 1, 1});
    } else {
      visitor(zero, GivenRows<T>{},
              canonical ? LevelShape{1, problem.classes, 1} : LevelShape{problem.classes, 1, 1});
    }
  };
  problem.dtype == Dtype::kFloat64 ? visit(0.0) : visit(0.0f);
}

// What the batch's sum over ordered pairs of `count` rows is multiplied by to give the loss.
FASTCAL_INLINE double pair_weight(const SmmdProblem& problem, LevelShape shape, int64_t count) {
  // One stored residual stands for both of a two-class problem.
  const double sides = problem.level == Level::kCanonical && problem.classes != 2 ? 1 : 2;
  return count < 2 ? 0 : sides / (double(count) * double(count - 1) * double(shape.batch));
}

}  // namespace fastcal
