// The SMMD loss and its gradient: reads the rows, sums their kernels and writes the result back.
#include "cuda/line.cuh"
#include "cuda/median.cuh"
#include "math/levels.h"

namespace fastcal::cuda {
namespace {

template <class Point>
struct SmmdArgs {
  SmmdProblem problem;
  LevelShape shape;
  int group;  // threads that read one row
  Point *points, *residuals;
  bool* counted;    // [rows]; a bad row does not count either, so that all points are finite
  int* tops;        // [rows]
  int64_t readers;  // blocks of read_kernel
  double* counts;   // [readers]: rows not ignored; NaN after a bad label or row among them
  PairSum<Point> sum;
};

// What a thread has seen of a row.
struct Columns {
  double sum, least, largest;
  int64_t top;
};

struct Join {
  FASTCAL_DEVICE Columns operator()(const Columns& a, const Columns& b) const {
    const bool leads = a.largest > b.largest || (a.largest == b.largest && a.top < b.top);
    return {a.sum + b.sum, at_most(a.least, b.least), leads ? a.largest : b.largest,
            leads ? a.top : b.top};
  }
};

// The whole block must call it.
template <class Value>
FASTCAL_DEVICE Columns summarise(int64_t classes, int group, Value value) {
  Columns own{0, kInfinity, -kInfinity, 0};
  for (int64_t column = threadIdx.x % group; column < classes; column += group) {
    const double x = value(column);
    own = Join{}(own, Columns{x, x, x, column});
  }
  return reduce_group(own, group, Join{});
}

template <class T, class Rows>
__global__ void __launch_bounds__(kBlock, 2)
    read_kernel(const SmmdArgs<typename Rows::Point> args) {
  const SmmdProblem& problem = args.problem;
  const int group = args.group, lane = threadIdx.x % group, per_block = kBlock / group;
  double rows = 0;
  for (int64_t first = int64_t{blockIdx.x} * per_block; first < problem.rows;
       first += args.readers * per_block) {
    const int64_t index = first + threadIdx.x / group;
    LabelledRow<T> row(problem, at_most(index, problem.rows - 1));
    const auto is_valid = [&](const Columns& summary) {
      return is_distribution(summary.sum, summary.least, problem.classes);
    };
    const Columns probs =
        summarise(problem.classes, group, [&](int64_t column) { return row.prob(column); });
    bool valid = is_class(row.label, problem.classes) && is_valid(probs);
    if (problem.targets) {
      valid &= is_valid(
          summarise(problem.classes, group, [&](int64_t column) { return row.target(column); }));
    }
    if (index >= problem.rows) continue;
    const bool ignored = row.label == problem.ignore_index, counted = valid && !ignored;
    row.top = probs.top;
    if (lane == 0) {
      rows += ignored ? 0 : valid ? 1 : kNan;
      args.counted[index] = counted;
      args.tops[index] = int(row.top);
    }
    for (int64_t axis = lane; axis < args.shape.width(); axis += group) {
      const auto read = counted ? Rows::read(row, axis) : Coordinate<typename Rows::Point>{0, 0};
      const int64_t place = args.shape.place(index, axis, problem.rows);
      args.points[place] = read.point;
      args.residuals[place] = read.target - read.point;
    }
  }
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
    double sum = 0;
    for (int64_t set = threadIdx.x; set < shape.batch; set += kBlock)
      sum += args.sum.totals[set].terms;
    sum = reduce_group(sum, kBlock, Sum{});
    if (threadIdx.x == 0) *static_cast<T*>(problem.loss) = T(sum * weight);
  }
  if (!problem.gradient) return;
  for_each_index(problem.rows * problem.classes, [&](int64_t i) {
    const int64_t index = i / problem.classes, column = i - index * problem.classes;
    LabelledRow<T> row(problem, index);
    if (Rows::kNeedsTop) row.top = args.tops[index];
    const double descent =
        args.sum.per_point[shape.place(index, Rows::index_of(column), problem.rows)];
    static_cast<T*>(problem.gradient)[i] =
        row.label == problem.ignore_index ? 0 : Rows::gradient(row, column, -2 * weight * descent);
  });
}

// `medians` is where the sum finds its bandwidths, or null if they are given.
template <class T>
void add_up(const Launcher& launcher, PairSum<T> sum, double* medians) {
  if (is_long_line(launcher, sum.points)) {
    const SortedLines lines = sort_lines(launcher, sum.points);
    if (medians) line_medians(launcher, lines, medians);
    return sum_lines(launcher, lines, sum);
  }
  if constexpr (sizeof(T) == 4) {
    if (may_use_products(launcher, sum)) {
      bool* is_done = launcher.allocate<bool>(1);
      sum_by_products(launcher, sum, medians, is_done);
      sum.points.is_done = is_done;
    }
  }
  if (medians) median_of_distances(launcher, sum.points, Distance::kEuclidean, medians);
  sum_by_differences(launcher, sum);
}

template <class T, class Rows>
void solve(const Launcher& launcher, const SmmdProblem& problem, LevelShape shape) {
  using Point = typename Rows::Point;
  int group = 1;
  while (group < kBlock && 8 * group < problem.classes) group *= 2;
  const int64_t size = problem.rows * shape.width(),
                readers = grid_for_indices(problem.rows * group);
  SmmdArgs<Point> args{problem,
                       shape,
                       group,
                       launcher.allocate<Point>(size),
                       launcher.allocate<Point>(size),
                       launcher.allocate<bool>(problem.rows),
                       launcher.allocate<int>(problem.rows),
                       readers,
                       launcher.allocate<double>(readers),
                       {}};
  launcher.launch(read_kernel<T, Rows>, readers, args);

  double* medians = problem.bandwidth ? nullptr : launcher.allocate<double>(shape.batch);
  PairSum<Point>& sum = args.sum;
  sum.residuals = Points<Point>{args.residuals, shape.batch, problem.rows, shape.dim, args.counted};
  sum.points = sum.residuals;
  sum.points.values = args.points;
  sum.kernel = problem.kernel;
  sum.bandwidths =
      medians ? Bandwidths{medians, 1, 1} : Bandwidths{problem.bandwidth, 0, shape.stretch};
  sum.wanted = problem.gradient ? PerPoint::kDescent : PerPoint::kNothing;
  sum.totals = launcher.allocate<PairTotals>(shape.batch);
  sum.per_point = problem.gradient ? launcher.allocate<double>(size) : nullptr;
  add_up(launcher, sum, medians);
  const int64_t written = problem.gradient ? problem.rows * problem.classes : 1;
  launcher.launch(finish_kernel<T, Rows>, grid_for_indices(written), args);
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
