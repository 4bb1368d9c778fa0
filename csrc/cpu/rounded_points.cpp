#include "cpu/rounded_points.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "cpu/centre.h"

namespace fastcal::cpu {
namespace {

// The longest point gets this length, so that half of any squared distance fits in an int32.
constexpr double kRadius = 32000;

struct Rounding {
  float squared_error;
  int32_t square, signs;
};

Rounding round_point(const float* point, const float* centre, int64_t dim, float scale,
                     int16_t* out) {
  constexpr float kRounder = 0x1.8p23f;  // adding it rounds to an integer
  float squared_error = 0;
#pragma omp simd reduction(+ : squared_error)
  for (int64_t axis = 0; axis < dim; ++axis) {
    const float exact = (point[axis] - centre[axis]) * scale, whole = exact + kRounder - kRounder;
    squared_error += (exact - whole) * (exact - whole);
    out[axis] = int16_t(whole);
  }
  int32_t square = 0;
  int16_t signs = 0;
  for (int64_t axis = 0; axis < dim; ++axis) {
    square += out[axis] * out[axis];
    signs |= out[axis];
  }
  return {squared_error, square, signs};
}

// Bounds the relative error of a sum of floats, and the few roundings before it.
double summing_error(int64_t terms) { return double(terms + 32) * 0x1p-24; }

}  // namespace

RoundedPoints::RoundedPoints(const PointBlocks<float>& points, int threads)
    : points_(points),
      plan_(points.count, points.dim, threads, kProductBlocks),
      strip_(active_table().strip),
      words_(ceil_div(points.dim, 2)),
      rows_(round_up(points.count, strip_) * words_),
      half_squares_(round_up(points.count, strip_)),
      largest_(ceil_div(points.count, strip_)) {
  const int64_t count = points.count, dim = points.dim;
  const auto top = [](const auto& values) {
    return *std::max_element(values.begin(), values.end());
  };
  // Points stay where they are unless their mean is far out, since a lack of signs saves products.
  std::vector<float> centre = rough_mean(points.by_row, count, dim);
  const std::vector<float> origin(dim);
  std::vector<double> squares = squares_from(origin, points.by_row, count, threads);
  if (2 * square_of(centre) > top(squares)) {
    squares = squares_from(centre, points.by_row, count, threads);
  } else {
    centre = origin;
  }
  // The points come scaled far up, so that a radius below 1 is beyond any use.
  scale_ = float(kRadius / std::sqrt(std::max(top(squares), 1.0)));
  sources_ = longest_first(squares);

  std::vector<float> squared_errors(largest_.size());
  std::atomic<bool> has_negatives{false};
  parallel_tasks(largest_.size(), threads, [&](int64_t task, int) {
    const int64_t strip = strip_, words = words_;
    std::vector<int16_t> whole(2 * words);
    int32_t* rows = &rows_[task * strip * words];
    std::fill_n(rows, strip * words, 0);
    for (int64_t i = task * strip; i < std::min((task + 1) * strip, count); ++i, ++rows) {
      const Rounding rounding = round_point(points.by_row + sources_[i] * dim, centre.data(), dim,
                                            float(scale_), whole.data());
      const int16_t* from = whole.data();
      for (int64_t word = 0; word < words; ++word)
        std::memcpy(rows + word * strip, from + 2 * word, 4);
      half_squares_[i] = rounding.square / 2;
      largest_[task] = std::max(largest_[task], half_squares_[i]);
      squared_errors[task] = std::max(squared_errors[task], rounding.squared_error);
      if (rounding.signs < 0) has_negatives.store(true, std::memory_order_relaxed);
    }
  });
  has_negatives_ = has_negatives;
  // Centring and scaling a point in float rounds it twice more.
  error_ = 2 * (std::sqrt(top(squared_errors)) * (1 + summing_error(dim)) + kRadius * 0x1p-22);
}

// Between which distances of rounded points a pair lies, if its computed square is in `bracket`.
Bracket<double> RoundedPoints::rounded_distances(Bracket<float> bracket) const {
  const double slack = summing_error(points_.dim / kAxisRun);
  return {std::max(std::sqrt(double{bracket.low}) * scale_ * (1 - slack) - error_, 0.0),
          std::sqrt(double{bracket.high}) * scale_ * (1 + slack) + error_};
}

Bracket<float> RoundedPoints::widened(Bracket<float> bracket) const {
  const auto [low, high] = rounded_distances(bracket);
  const auto square = [&](double distance) {
    return float(std::min(std::pow(distance / scale_, 2), double{Number<float>::kLargest}));
  };
  return {square(low), square(high)};
}

ScreenWork RoundedPoints::work_for(Bracket<float> bracket) const {
  const auto [low, high] = rounded_distances(bracket);
  const auto half_square = [](double distance) {
    return int32_t(std::min(distance * distance / 2, INT32_MAX - 2.0));
  };
  return {points_,
          rows_.data(),
          half_squares_.data(),
          has_negatives_ ? nullptr : largest_.data(),
          sources_.data(),
          words_,
          plan_.block,
          {half_square(low) - 1, half_square(high) + 1},  // halving the norms has dropped up to 1
          bracket};
}

}  // namespace fastcal::cpu
