// The SMMD loss and its gradient: reads the rows, sums their kernels and writes the result back.
#include <atomic>
#include <vector>

#include "cpu/buffer.h"
#include "cpu/kernel_sums.h"
#include "cpu/threads.h"
#include "math/levels.h"

namespace fastcal::cpu {
namespace {

template <class T, class Rows>
void solve(const Context& context, const SmmdProblem& problem, LevelShape shape) {
  using Point = typename Rows::Point;
  const T* probs = static_cast<const T*>(problem.probs);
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
  runs.for_each(context.threads, [&, shape](int64_t, int64_t begin, int64_t end) {
    int faults = 0;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t label = labels[i] = problem.labels[rows[i]];
      const T* row = probs + rows[i] * problem.classes;
      faults |= !is_class(label, problem.classes) || !holds_probabilities(row, problem.classes);
      for (int64_t index = 0; index < shape.width(); ++index) {
        const auto [point, target] = Rows::read(problem, row, label, index);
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
              labels.data());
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
  runs.for_each(context.threads, [&, shape](int64_t, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t start = rows[i] * problem.classes;
      for (int64_t index = 0; index < shape.width(); ++index) {
        const double slope = -2 * weight * descent[shape.place(i, index, count)];
        Rows::store_gradient(problem, probs + start, index, slope, gradient + start);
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
