// The SMMD loss and its gradient: reads the rows, sums their kernels and writes the result back.
#include "cuda/median.cuh"
#include "cuda/pair_sum.cuh"
#include "math/levels.h"

namespace fastcal::cuda {
namespace {

template <class Point>
struct SmmdArgs {
  SmmdProblem problem;
  LevelShape shape;
  Point *points, *residuals;
  int64_t readers;  // blocks of read_kernel
  double* counts;   // [readers]: rows not ignored; NaN after a bad label or row among them
  PairSumArgs<Point> sum;
};

template <class T, class Rows>
__global__ void __launch_bounds__(kBlock) read_kernel(const SmmdArgs<typename Rows::Point> args) {
  const SmmdProblem& problem = args.problem;
  const int64_t width = args.shape.width();
  double rows = 0;
  for_each_index(problem.rows * width, [&](int64_t i) {
    const int64_t row = i / width, index = i % width, label = problem.labels[row];
    Coordinate<typename Rows::Point> read{0, 0};
    if (label != problem.ignore_index) {
      const T* probs = static_cast<const T*>(problem.probs) + row * problem.classes;
      read = Rows::read(problem, probs, label, index);
      if (index == 0) {
        const bool valid =
            is_class(label, problem.classes) && holds_probabilities(probs, problem.classes);
        rows += valid ? 1 : kNan;
      }
    }
    const int64_t place = args.shape.place(row, index, problem.rows);
    args.points[place] = read.point;
    args.residuals[place] = read.target - read.point;
  });
  rows = reduce_group(rows, kBlock, Sum{});
  if (threadIdx.x == 0) args.counts[blockIdx.x] = rows;
}

template <class T, class Rows>
__global__ void __launch_bounds__(kBlock) finish_kernel(const SmmdArgs<typename Rows::Point> args) {
  const SmmdProblem& problem = args.problem;
  const LevelShape shape = args.shape;
  const double rows = sum_array(args.counts, args.readers);
  // Medians of finite points are valid, so only a given bandwidth, which all share, can be bad.
  const bool valid = is_finite(rows) && is_bandwidth(args.sum.bandwidths.of(0));
  const double weight = valid ? pair_weight(problem, shape, int64_t(rows)) : kNan;
  if (blockIdx.x == 0) {
    const double sum = sum_array(args.sum.sums, shape.batch * args.sum.blocks_per_set);
    if (threadIdx.x == 0) *static_cast<T*>(problem.loss) = T(sum * weight);
  }
  if (!problem.gradient) return;
  const int64_t width = shape.width();
  for_each_index(problem.rows * width, [&](int64_t i) {
    const int64_t row = i / width, index = i % width;
    T* gradient = static_cast<T*>(problem.gradient) + row * problem.classes;
    if (problem.labels[row] == problem.ignore_index) {
      for (int64_t column = index; column < problem.classes; column += width) gradient[column] = 0;
      return;
    }
    const double descent =
        args.sum.per_point(index / shape.dim, row * shape.dim + index % shape.dim);
    Rows::store_gradient(problem, static_cast<const T*>(problem.probs) + row * problem.classes,
                         index, -2 * weight * descent, gradient);
  });
}

template <class T, class Rows>
void solve(const Launcher& launcher, const SmmdProblem& problem, LevelShape shape) {
  using Point = typename Rows::Point;
  const int64_t size = problem.rows * shape.width(), blocks = grid_for_indices(size);
  Point* points = launcher.allocate<Point>(2 * size);
  double* medians = launcher.allocate<double>(shape.batch + blocks);
  SmmdArgs<Point> args{problem, shape, points, points + size, blocks, medians + shape.batch, {}};
  launcher.launch(read_kernel<T, Rows>, blocks, args);

  args.sum.points = {args.points, shape.batch, problem.rows, shape.dim};
  args.sum.residuals = {args.residuals, shape.batch, problem.rows, shape.dim};
  args.sum.kernel = problem.kernel;
  args.sum.wanted = problem.gradient ? PerPoint::kDescent : PerPoint::kNothing;
  args.sum.bandwidths = {problem.bandwidth, 0, shape.stretch};
  if (!problem.bandwidth) {
    median_of_distances(launcher, args.sum.points, Distance::kEuclidean, problem.labels,
                        problem.ignore_index, medians);
    args.sum.bandwidths = {medians, 1, 1};
  }
  launch_pair_sum(launcher, args.sum);
  launcher.launch(finish_kernel<T, Rows>, problem.gradient ? blocks : 1, args);
}

}  // namespace

void smmd(const Context& context, const SmmdProblem& problem) {
  Launcher::queue(context, [&](const Launcher& launcher) {
    visit_level(problem, [&](auto zero, auto rows, LevelShape shape) {
      solve<decltype(zero), decltype(rows)>(launcher, problem, shape);
    });
  });
}

}  // namespace fastcal::cuda
