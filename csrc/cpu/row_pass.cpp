// The row pass, its gradient and the ladder of temperatures, shared among threads.
#include "backend.h"
#include "cpu/kernels.h"
#include "cpu/progress.h"
#include "cpu/threads.h"

namespace fastcal::cpu {
namespace {

// Calls body(first row, end row) for runs that are each worth a task.
template <class Body>
void for_each_run(const Context& context, const Rows& rows, Body body) {
  constexpr int64_t kScoresPerTask = 1 << 16;
  // A run of long rows is short enough for a few of them to fill the threads.
  const int64_t least = ceil_div(kScoresPerTask, rows.scores.classes + 8);
  const int64_t even = std::min(rows.count / (8 * context.threads), kTileRows);
  const int64_t step =
      has_long_rows(rows.scores) ? std::max(least, even) : round_up(least, kTileRows);
  Progress progress(context, double(rows.count) * rows.scores.classes);
  parallel_tasks(ceil_div(rows.count, step), context.threads, [&](int64_t task, int) {
    body(task * step, std::min((task + 1) * step, rows.count));
    progress.advance(step * rows.scores.classes);
  });
}

}  // namespace

void row_pass(const Context& context, const Rows& rows, const RowOutputs& outputs) {
  const KernelTable& table = active_table();
  const auto pass = rows.scores.dtype == Dtype::kFloat64 ? table.f64.row_pass : table.f32.row_pass;
  for_each_run(context, rows, [&](int64_t begin, int64_t end) { pass(rows, outputs, begin, end); });
}

void row_gradient(const Context& context, const Rows& rows, const RowGradients& gradients) {
  const KernelTable& table = active_table();
  const auto pass = gradients.saved.is_double ? table.f64.row_gradient : table.f32.row_gradient;
  for_each_run(context, rows,
               [&](int64_t begin, int64_t end) { pass(rows, gradients, begin, end); });
}

void row_ladder(const Context& context, const LadderProblem& problem) {
  const KernelTable& table = active_table();
  const Rows& rows = problem.rows;
  const auto add =
      rows.scores.dtype == Dtype::kFloat64 ? table.f64.row_ladder : table.f32.row_ladder;
  Progress progress(context, double(problem.splits));
  parallel_tasks(problem.splits, context.threads, [&](int64_t split, int) {
    add(problem, problem.sums + split * kRungs * kRungFields, rows.count * split / problem.splits,
        rows.count * (split + 1) / problem.splits);
    progress.advance(1);
  });
}

}  // namespace fastcal::cpu
