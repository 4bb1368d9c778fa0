// How rows of probabilities become the points and residuals of a batch of kernel sums.
#pragma once

#include "math/number.h"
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

// Whether a row is a distribution, up to rounding. Twin: not_probabilities in fastcal/reference.
template <class T>
FASTCAL_INLINE bool holds_probabilities(const T* row, int64_t classes) {
  double sum = 0;
  bool is_negative = false;
  for (int64_t column = 0; column < classes; ++column) {
    sum += row[column];
    is_negative |= row[column] < -1e-3;
  }
  const double miss = sum < 1 ? 1 - sum : sum - 1;
  return !is_negative && miss <= 0.01 + 5e-4 * double(classes) && miss <= 0.5;
}

template <class Point>
struct Coordinate {
  Point point, target;
};

// The canonical and marginal levels: every column is used as given.
template <class T>
struct GivenRows {
  using Point = T;
  static FASTCAL_INLINE Coordinate<T> read(const SmmdProblem&, const T* row, int64_t label,
                                           int64_t index) {
    return {row[index], T(label == index)};
  }
  static FASTCAL_INLINE void store_gradient(const SmmdProblem&, const T*, int64_t index,
                                            double slope, T* out) {
    out[index] = T(slope);
  }
};

template <class T>
struct TopLabelRows {
  using Point = T;
  // The first that is not finite, or else the first largest.
  static FASTCAL_INLINE int64_t top(const T* row, int64_t classes) {
    int64_t best = 0;
    for (int64_t column = 0; column < classes; ++column) {
      if (!is_finite(row[column])) return column;
      if (row[column] > row[best]) best = column;
    }
    return best;
  }
  static FASTCAL_INLINE Coordinate<T> read(const SmmdProblem& problem, const T* row, int64_t label,
                                           int64_t) {
    const int64_t best = top(row, problem.classes);
    return {row[best], T(label == best)};
  }
  static FASTCAL_INLINE void store_gradient(const SmmdProblem& problem, const T* row, int64_t,
                                            double slope, T* out) {
    const int64_t best = top(row, problem.classes);
    for (int64_t column = 0; column < problem.classes; ++column) {
      out[column] = column == best ? T(slope) : T(0);
    }
  }
};

// Two classes: the row (1 - s, s) with s = p1 / (p0 + p1), of which one number is stored. In
// float64, since float32 cannot tell confident rows apart near s = 1.
template <class T>
struct BinaryRows {
  using Point = double;
  static FASTCAL_INLINE double share(const T* row) {
    return is_finite(row[0]) ? row[1] / (double{row[0]} + row[1]) : kNan;
  }
  static FASTCAL_INLINE bool stores_first(const SmmdProblem& problem, double s) {
    return problem.level == Level::kTopLabel && 1 - s >= s;
  }
  static FASTCAL_INLINE Coordinate<double> read(const SmmdProblem& problem, const T* row,
                                                int64_t label, int64_t) {
    const double s = share(row);
    const bool first = stores_first(problem, s);
    return {first ? 1 - s : s, double(label == (first ? 0 : 1))};
  }
  static FASTCAL_INLINE void store_gradient(const SmmdProblem& problem, const T* row, int64_t,
                                            double slope, T* out) {
    if (stores_first(problem, share(row))) slope = -slope;
    const double sum = double{row[0]} + row[1];
    out[0] = T(-slope / sum * (row[1] / sum));
    out[1] = T(slope / sum * (row[0] / sum));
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
  problem.is_double ? visit(0.0) : visit(0.0f);
}

// What the batch's sum over ordered pairs of `count` rows is multiplied by to give the loss.
FASTCAL_INLINE double pair_weight(const SmmdProblem& problem, LevelShape shape, int64_t count) {
  // One stored residual stands for both of a two-class problem.
  const double sides = problem.level == Level::kCanonical && problem.classes != 2 ? 1 : 2;
  return count < 2 ? 0 : sides / (double(count) * double(count - 1) * double(shape.batch));
}

}  // namespace fastcal
