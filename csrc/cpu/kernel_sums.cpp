// A batch of kernel sums: over pairs, or along the line if the points have one coordinate.
#include "cpu/kernel_sums.h"

#include <cmath>
#include <vector>

#include "cpu/line.h"
#include "cpu/median.h"
#include "cpu/packed_points.h"
#include "cpu/product_sum.h"

namespace fastcal::cpu {
namespace {

template <class T>
struct OneSum {
  const T *points, *values;  // [count, dim]
  int64_t count, dim;
  Kernel kernel;
  const double* bandwidth;  // null for the median
  PerPoint wanted;
  double* per_point;  // [count, dim]
  const int64_t* labels;
};

template <class T>
PairTotals no_answer(const OneSum<T>& sum) {
  if (sum.per_point) std::fill_n(sum.per_point, sum.count * sum.dim, kNan);
  return {kNan, kNan};
}

template <class T>
PairTotals sum_pairs(const OneSum<T>& sum, int threads, Progress& progress) {
  const int64_t count = sum.count, dim = sum.dim;
  const Distance distance = distance_of(sum.kernel);
  const double bandwidth =
      sum.bandwidth ? *sum.bandwidth
                    : median_of_distances(sum.points, count, dim, distance, threads, progress);
  if (!is_bandwidth(bandwidth)) return no_answer(sum);
  if constexpr (sizeof(T) == 4) {
    const LabelledSum labelled{sum.points, sum.labels, count, dim, bandwidth, sum.per_point};
    if (sum.labels && sum.kernel == Kernel::kRbf) {
      if (const auto total = sum_by_products(labelled, threads, progress)) return {*total, 0};
    }
  }
  const auto kernel = PairKernel<T>::make(sum.kernel, bandwidth, sum.wanted);
  const PairPlan plan(count, dim, threads);
  const PackedPoints<T> points(sum.points, count, dim, kernel.scale, plan, distance);
  const PackedPoints<T> values(sum.values, count, dim, 1, plan);
  std::vector<double> descent(sum.per_point ? plan.blocks * plan.block * dim : 0);
  const PairSumWork<T> work{points.view(), values.view(), kernel,
                            sum.per_point ? descent.data() : nullptr};
  const Buffer<T> scratch(sum.per_point ? plan.threads * dim * plan.block : 0);
  const auto pair_sum = active_kernels<T>().pair_sum;

  std::vector<PairTotals> by_block(plan.blocks);
  for_each_tile_in_rounds(plan, [&](Tile tile, int worker) {
    pair_sum(work, tile, &scratch[sum.per_point ? worker * dim * plan.block : 0],
             by_block[tile.first]);
    progress.advance(plan.pairs_in(tile));
  });
  for (int64_t i = 0; sum.per_point && i < count; ++i) {
    const double* from = &descent[plan.by_axis(i, 0, dim)];
    for (int64_t axis = 0; axis < dim; ++axis) {
      sum.per_point[i * dim + axis] = kernel.gradient_unit * from[axis * plan.block];
    }
  }
  PairTotals totals;
  for (const PairTotals& part : by_block) {
    totals.terms += 2 * part.terms;
    totals.squares += 2 * part.squares;
  }
  return totals;
}

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

template <class T>
PairTotals sum_line(const OneSum<T>& sum, int threads, Progress& progress) {
  const std::vector<Ranked> order = sort_line(sum.points, sum.count);
  std::vector<double> x(sum.count), values(sum.count);
  for (int64_t i = 0; i < sum.count; ++i) {
    x[i] = order[i].point;
    values[i] = sum.values[order[i].index];
  }
  progress.advance(sum.count / 3);
  const double bandwidth = sum.bandwidth ? *sum.bandwidth : line_median(x);
  progress.advance(sum.count / 3);
  if (!is_bandwidth(bandwidth)) return no_answer(sum);
  const bool with_slope = sum.wanted == PerPoint::kDescent;
  const Field field = line_field(x, values, sum.kernel, bandwidth, with_slope, threads);
  progress.advance(sum.count / 3);
  for (int64_t i = 0; sum.per_point && i < sum.count; ++i) {
    const double pull = with_slope ? values[i] * field.slope[i] / bandwidth : 0;
    sum.per_point[order[i].index] = field.height[i] - pull;
  }
  PairTotals totals{dot(values, field.height), 0};
  if (sum.wanted != PerPoint::kSmoothed) return totals;
  // The square of either kernel is the same kernel at a narrower bandwidth.
  for (double& value : values) value *= value;
  const double narrower = bandwidth / (sum.kernel == Kernel::kRbf ? kSqrt2 : 2);
  totals.squares = dot(values, line_field(x, values, sum.kernel, narrower, false, threads).height);
  return totals;
}

template <class T>
void solve(const Context& context, const KernelSumProblem& problem, PerPoint wanted,
           const int64_t* labels) {
  const int64_t count = problem.points.count, dim = problem.points.dim;
  const int passes = problem.bandwidths || dim == 1 ? 1 : 2;
  Progress progress(context, double(problem.points.batch) * passes * steps_for(problem.points));
  for_each_in_batch(problem.points, context.threads, [&](int64_t index, int threads) {
    const int64_t start = index * count * dim;
    const OneSum<T> sum{static_cast<const T*>(problem.points.values) + start,
                        static_cast<const T*>(problem.values) + start,
                        count,
                        dim,
                        problem.kernel,
                        problem.bandwidths ? problem.bandwidths + index : nullptr,
                        wanted,
                        problem.smoothed ? problem.smoothed + start : nullptr,
                        labels};
    problem.totals[index] = (dim == 1 ? sum_line<T> : sum_pairs<T>)(sum, threads, progress);
  });
}

}  // namespace

void sum_batch(const Context& context, const KernelSumProblem& problem, PerPoint wanted,
               const int64_t* labels) {
  (problem.points.is_double ? solve<double> : solve<float>)(context, problem, wanted, labels);
}

void kernel_sums(const Context& context, const KernelSumProblem& problem) {
  sum_batch(context, problem, problem.smoothed ? PerPoint::kSmoothed : PerPoint::kNothing);
}

}  // namespace fastcal::cpu
