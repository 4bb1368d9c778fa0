// The SMMD loss and its gradient: reads the rows, sums their kernels and writes the result back.
#include <atomic>
#include <vector>

#include "cpu/buffer.h"
#include "cpu/kernel_sums.h"
#include "cpu/threads.h"
#include "math/levels.h"

namespace fastcal::cpu {
namespace {

template <class Value>
bool adds_up(int64_t classes, Value value) {
  double sum = 0;
  auto least = value(0);
#pragma omp simd reduction(+ : sum) reduction(min : least)
  for (int64_t column = 0; column < classes; ++column) {
    sum += value(column);
    least = at_most(least, value(column));
  }
  return is_distribution(sum, least, classes);
}

template <class T>
bool is_valid(const LabelledRow<T>& row) {
  const int64_t classes = row.problem.classes;
  return is_class(row.label, classes) &&
         adds_up(classes, [&](int64_t column) { return row.prob(column); }) &&
         (!row.problem.targets ||
          adds_up(classes, [&](int64_t column) { return row.target(column); }));
}

template <class T, class Rows>
LabelledRow<T> row_at(const SmmdProblem& problem, int64_t index) {
  LabelledRow<T> row(problem, index);
  T largest = row.prob(0);
  for (int64_t column = 1; Rows::kNeedsTop && column < problem.classes; ++column) {
    if (row.prob(column) > largest) largest = row.prob(row.top = column);
  }
  return row;
}

template <class T, class Rows>
void solve(const Context& context, const SmmdProblem& problem, LevelShape shape) {
  using Point = typename Rows::Point;
  std::vector<int64_t> rows;  // those not ignored
  rows.reserve(problem.rows);
  for (int64_t row = 0; row < problem.rows; ++row) {
    if (problem.labels[row] != problem.ignore_index) rows.push_back(row);
  }
  const int64_t count = rows.size(), size = count * shape.width();
  const RowRuns runs(count, problem.classes);

  const Buffer<Point> points(size), residuals(size);
  std::vector<int64_t> labels(count);
  std::atomic<bool> valid{true};
  runs.for_each(context.threads, [&, problem, shape](int64_t, int64_t begin, int64_t end) {
    int faults = 0;
    for (int64_t i = begin; i < end; ++i) {
      const LabelledRow<T> row = row_at<T, Rows>(problem, rows[i]);
      labels[i] = row.label;
      faults |= !is_valid(row);
      for (int64_t index = 0; index < shape.width(); ++index) {
        const auto [point, target] = Rows::read(row, index);
        points[shape.place(i, index, count)] = point;
        residuals[shape.place(i, index, count)] = target - point;
      }
    }
    if (faults) valid = false;
  });

  const Buffer<double> descent(problem.gradient ? size : 0);
  std::vector<double> bandwidths;
  if (problem.bandwidth) bandwidths.assign(shape.batch, *problem.bandwidth / shape.stretch);
  std::vector<PairTotals> totals(shape.batch);
  if (valid) {
    const KernelSumProblem sums{{sizeof(Point) == 8, shape.batch, count, shape.dim, points.data()},
                                residuals.data(),
                                problem.kernel,
                                problem.bandwidth ? bandwidths.data() : nullptr,
                                totals.data(),
                                problem.gradient ? descent.data() : nullptr};
    sum_batch(context, sums, problem.gradient ? PerPoint::kDescent : PerPoint::kNothing,
              problem.targets ? nullptr : labels.data());
  } else if (problem.gradient) {
    std::fill_n(descent.data(), size, kNan);
  }
  double sum = 0;
  for (const PairTotals& total : totals) sum += total.terms;
  const double weight = valid ? pair_weight(problem, shape, count) : kNan;
  *static_cast<T*>(problem.loss) = T(sum * weight);
  if (!problem.gradient) return;

  T* gradient = static_cast<T*>(problem.gradient);
  if (count < problem.rows) std::fill_n(gradient, problem.rows * problem.classes, T(0));
  runs.for_each(context.threads, [&, problem, shape](int64_t, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const LabelledRow<T> row = row_at<T, Rows>(problem, rows[i]);
      for (int64_t column = 0; column < problem.classes; ++column) {
        const double slope = -2 * weight * descent[shape.place(i, Rows::index_of(column), count)];
        gradient[row.start + column] = Rows::gradient(row, column, slope);
      }
    }
  });
}

}  // namespace

void smmd(const Context& context, const SmmdProblem& problem) {
  visit_level(problem, [&](auto zero, auto rows, LevelShape shape) {
    solve<decltype(zero), decltype(rows)>(context, problem, shape);
  });
}

}  // namespace fastcal::cpu
