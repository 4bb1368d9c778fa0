// Points as seen from the origin or from their mean. Products of short vectors keep more digits.
#pragma once

#include <numeric>
#include <vector>

#include "cpu/threads.h"
#include "math/number.h"

namespace fastcal::cpu {

// The mean of [count, dim] points. It need only lie among them, so long inputs are thinned.
inline std::vector<float> rough_mean(const float* points, int64_t count, int64_t dim) {
  constexpr int64_t kMostRows = 512;
  const int64_t rows = std::min(count, kMostRows);
  std::vector<double> sums(dim);
  for (int64_t row = 0; row < rows; ++row) {
    const float* point = points + row * count / rows * dim;
    for (int64_t axis = 0; axis < dim; ++axis) sums[axis] += point[axis];
  }
  for (double& sum : sums) sum /= double(rows);
  return {sums.begin(), sums.end()};
}

inline double square_of(const std::vector<float>& point) {
  double square = 0;
  for (const double coordinate : point) square += coordinate * coordinate;
  return square;
}

// Each point's squared distance from `centre`.
inline std::vector<double> squares_from(const std::vector<float>& centre, const float* points,
                                        int64_t count, int threads) {
  const int64_t dim = centre.size();
  std::vector<double> squares(count);
  RowRuns(count, dim).for_each(threads, [&](int64_t, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float *point = points + i * dim, *origin = centre.data();
      double square = 0;
#pragma omp simd reduction(+ : square)
      for (int64_t axis = 0; axis < dim; ++axis) {
        const double offset = point[axis] - origin[axis];
        square += offset * offset;
      }
      squares[i] = square;
    }
  });
  return squares;
}

// An order of the points that is about by falling length, from as many equal bins as points.
inline std::vector<int64_t> longest_first(const std::vector<double>& squares) {
  const int64_t count = squares.size();
  const auto [least, most] = std::minmax_element(squares.begin(), squares.end());
  const double top = *most,
               step = std::max((top - *least) / double(count), Number<double>::kSmallest);
  const auto bin = [&](int64_t i) { return int64_t((top - squares[i]) / step); };
  std::vector<int64_t> starts(count + 2), order(count);
  for (int64_t i = 0; i < count; ++i) ++starts[bin(i) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int64_t i = 0; i < count; ++i) order[starts[bin(i)]++] = i;
  return order;
}

}  // namespace fastcal::cpu
