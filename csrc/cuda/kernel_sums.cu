// The medians and kernel sums of given points and values.
#include "cuda/line.cuh"
#include "cuda/median.cuh"

namespace fastcal::cuda {
namespace {

template <class T>
void find_medians(const Launcher& launcher, const MedianProblem& problem) {
  const Points<T> points = points_of<T>(problem.points, problem.points.values);
  is_long_line(launcher, points)
      ? line_medians(launcher, sort_lines(launcher, points), problem.medians)
      : median_of_distances(launcher, points, problem.distance, problem.medians);
}

template <class T>
void add_up(const Launcher& launcher, const KernelSumProblem& problem) {
  const PairSum<T> sum{points_of<T>(problem.points, problem.points.values),
                       points_of<T>(problem.points, problem.values),
                       problem.kernel,
                       {problem.bandwidths, 1, 1},
                       problem.smoothed ? PerPoint::kSmoothed : PerPoint::kNothing,
                       problem.totals,
                       problem.smoothed};
  is_long_line(launcher, sum.points) ? sum_lines(launcher, sort_lines(launcher, sum.points), sum)
                                     : sum_by_differences(launcher, sum);
}

}  // namespace

void median_distance(const Context& context, const MedianProblem& problem) {
  Launcher::queue(context, [&](const Launcher& launcher) {
    (problem.points.is_double ? find_medians<double> : find_medians<float>)(launcher, problem);
  });
}

void kernel_sums(const Context& context, const KernelSumProblem& problem) {
  Launcher::queue(context, [&](const Launcher& launcher) {
    (problem.points.is_double ? add_up<double> : add_up<float>)(launcher, problem);
  });
}

}  // namespace fastcal::cuda
