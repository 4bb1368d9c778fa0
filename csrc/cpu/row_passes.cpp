// Single passes over rows of scores as they lie, shared among threads.
#include <vector>

#include "backend.h"
#include "cpu/buffer.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"

namespace fastcal::cpu {

void tempered_moments(const Context& context, const TemperedProblem& problem) {
  const auto temper = problem.is_double ? active_table().f64.temper : active_table().f32.temper;
  const RowRuns runs(problem.rows, problem.classes);
  std::vector<TemperedMoments> parts(runs.count);
  runs.for_each(context.threads, [&](int64_t run, int64_t begin, int64_t end) {
    parts[run] = temper(problem, begin, end);
  });
  TemperedMoments& total = *problem.moments = {};
  for (const TemperedMoments& part : parts) {
    total.expected_gap += part.expected_gap;
    total.variance += part.variance;
    total.label_gap += part.label_gap;
  }
}

void row_peaks(const Context& context, const PeakProblem& problem) {
  const auto find =
      problem.is_double ? active_table().f64.find_peaks : active_table().f32.find_peaks;
  RowRuns(problem.rows, problem.classes)
      .for_each(context.threads,
                [&](int64_t, int64_t begin, int64_t end) { find(problem, begin, end); });
}

void tally(const Context& context, const TallyProblem& problem) {
  const RowRuns runs(problem.rows, 1);
  const int64_t bins = problem.bins, size = 4 * bins;
  std::vector<double> parts(runs.count * size);
  runs.for_each(context.threads, [&](int64_t run, int64_t begin, int64_t end) {
    std::vector<double> totals(size);  // apart from the other threads' cache lines
    for (int64_t row = begin; row < end; ++row) {
      const double forecast = problem.forecasts[row];
      int64_t bin = std::clamp<int64_t>(int64_t(forecast * double(bins)), 0, bins - 1);
      const double* edge = problem.edges + 3 * bin;
      bin -= (forecast <= edge[0]) | (forecast == edge[1]) | (forecast == edge[2]);
      double* cell = &totals[4 * bin + (problem.outcomes[row] ? 2 : 0)];
      cell[0] += 1;
      cell[1] += forecast;
    }
    std::copy(totals.begin(), totals.end(), &parts[run * size]);
  });
  std::fill_n(problem.totals, size, 0.0);
  for (size_t at = 0; at < parts.size(); ++at) problem.totals[at % size] += parts[at];
}

}  // namespace fastcal::cpu
