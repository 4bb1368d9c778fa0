// Bins pairs of forecast and outcome, in an order that does not depend on the number of threads.
#include <vector>

#include "backend.h"
#include "cpu/kernels.h"
#include "cpu/progress.h"
#include "cpu/threads.h"
#include "math/bins.h"

namespace fastcal::cpu {
namespace {

// Calls body(totals, part, first row, end row) for each part of the sets and each run of the rows.
// Rows are cut into runs, which need totals of their own, only where those are few beside the work.
template <class Body>
void tally_in_runs(const Context& context, const BinTotals& totals, int64_t rows,
                   int64_t pairs_per_row, int64_t parts, Body body) {
  constexpr int64_t kLeastPairs = 1 << 14, kMostTasks = 16, kMostSums = 1 << 20, kLine = 8;
  const int64_t size = size_of(totals), padded = size + kLine;
  const int64_t worthwhile = rows * pairs_per_row / std::max(kLeastPairs, 4 * size);
  const int64_t runs =
      std::max<int64_t>(std::min({worthwhile, kMostTasks / parts, kMostSums / size}), 1);
  std::vector<double> own(runs > 1 ? runs * padded : 0);
  Progress progress(context, double(rows) * pairs_per_row);
  parallel_tasks(runs * parts, context.threads, [&](int64_t task, int) {
    const int64_t run = task / parts;
    BinTotals target = totals;
    if (runs > 1) target.sums = &own[run * padded];
    body(target, task % parts, rows * run / runs, rows * (run + 1) / runs);
    progress.advance(rows * pairs_per_row / (runs * parts));
  });
  for (size_t start = 0; start < own.size(); start += padded) {
    for (int64_t at = 0; at < size; ++at) totals.sums[at] += own[start + at];
  }
}

}  // namespace

void tally(const Context& context, const TallyProblem& problem) {
  tally_in_runs(context, problem.totals, problem.count, 1, 1,
                [&](const BinTotals& totals, int64_t, int64_t begin, int64_t end) {
                  active_table().tally(problem, totals, begin, end);
                });
}

void class_tally(const Context& context, const ClassTallyProblem& problem) {
  const KernelTable& table = active_table();
  const int64_t classes = problem.rows.scores.classes;
  const auto add =
      problem.rows.scores.dtype == Dtype::kFloat64 ? table.f64.class_tally : table.f32.class_tally;
  tally_in_runs(context, problem.totals, problem.rows.count, classes,
                ceil_div(classes, kTallyClasses),
                [&](const BinTotals& totals, int64_t part, int64_t begin, int64_t end) {
                  const int64_t first = part * kTallyClasses;
                  add(problem, totals, first, std::min(kTallyClasses, classes - first), begin, end);
                });
}

}  // namespace fastcal::cpu
