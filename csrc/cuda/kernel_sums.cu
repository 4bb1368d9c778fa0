// A batch of kernel sums of given points and values.
#include "cuda/pair_sum.cuh"

namespace fastcal::cuda {
namespace {

template <class T>
struct GatherArgs {
  PairSumArgs<T> sum;
  PairTotals* totals;
  double* smoothed;
};

template <class T>
__global__ void __launch_bounds__(kBlock) gather_kernel(const GatherArgs<T> args) {
  const PairSumArgs<T>& sum = args.sum;
  for_each_index(sum.points.batch, [&](int64_t set) {
    PairTotals totals;
    for (int64_t block = set * sum.blocks_per_set; block < (set + 1) * sum.blocks_per_set;
         ++block) {
      totals.terms += sum.sums[block];
      if (sum.square_sums) totals.squares += sum.square_sums[block];
    }
    args.totals[set] = totals;
  });
  if (!args.smoothed) return;
  const int64_t size = sum.points.count * sum.points.dim;
  for_each_index(sum.points.batch * size,
                 [&](int64_t i) { args.smoothed[i] = sum.per_point(i / size, i % size); });
}

template <class T>
void solve(const Launcher& launcher, const KernelSumProblem& problem) {
  const PointBatch& shape = problem.points;
  GatherArgs<T> args{{}, problem.totals, problem.smoothed};
  args.sum.points = points_of<T>(shape, shape.values);
  args.sum.residuals = points_of<T>(shape, problem.values);
  args.sum.kernel = problem.kernel;
  args.sum.bandwidths = {problem.bandwidths, 1, 1};
  args.sum.wanted = problem.smoothed ? PerPoint::kSmoothed : PerPoint::kNothing;
  launch_pair_sum(launcher, args.sum);
  const int64_t per_set = problem.smoothed ? shape.count * shape.dim : 1;
  launcher.launch(gather_kernel<T>, grid_for_indices(shape.batch * per_set), args);
}

}  // namespace

void kernel_sums(const Context& context, const KernelSumProblem& problem) {
  Launcher::queue(context, [&](const Launcher& launcher) {
    (problem.points.is_double ? solve<double> : solve<float>)(launcher, problem);
  });
}

}  // namespace fastcal::cuda
