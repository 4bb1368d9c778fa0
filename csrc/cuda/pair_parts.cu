#include "cuda/pair_parts.cuh"

namespace fastcal::cuda {
namespace {

template <class T>
struct GatherArgs {
  PairSum<T> sum;
  PairParts<T> parts;
};

template <class T>
__global__ void __launch_bounds__(kBlock) gather_kernel(const GatherArgs<T> args) {
  const PairSum<T>& sum = args.sum;
  const PairParts<T>& parts = args.parts;
  if (sum.points.are_skipped()) return;
  for_each_index(sum.points.batch * kWarp, [&](int64_t i) {  // a warp for each set
    const int64_t set = i / kWarp;
    double terms = 0, squares = 0;
    for (int64_t part = i % kWarp; part < parts.per_set; part += kWarp) {
      terms += parts.sums[set * parts.per_set + part];
      if (parts.square_sums) squares += parts.square_sums[set * parts.per_set + part];
    }
    terms = reduce_group(terms, kWarp, Sum{});
    squares = reduce_group(squares, kWarp, Sum{});
    if (i % kWarp == 0) sum.totals[set] = {terms, squares};
  });
  if (!parts.per_point) return;
  const int64_t size = sum.points.count * sum.points.dim;
  int64_t known_set = -1;
  double unit = 0;
  for_each_index(sum.points.batch * size, [&](int64_t i) {
    const int64_t set = i / size;
    if (set != known_set) unit = sum.kernel_of(known_set = set).gradient_unit;
    double total = 0;
    for (int64_t split = 0; split < parts.splits; ++split) {
      total += parts.per_point[(set * (parts.splits - 1) + split) * size + i];
    }
    sum.per_point[i] = total * unit;
  });
}

}  // namespace

template <class T>
void gather(const Launcher& launcher, const PairSum<T>& sum, const PairParts<T>& parts) {
  const int64_t per_set = parts.per_point ? sum.points.count * sum.points.dim : 0;
  launcher.launch(gather_kernel<T>,
                  grid_for_indices(sum.points.batch * std::max<int64_t>(per_set, kWarp)),
                  GatherArgs<T>{sum, parts});
}

template void gather(const Launcher&, const PairSum<float>&, const PairParts<float>&);
template void gather(const Launcher&, const PairSum<double>&, const PairParts<double>&);

}  // namespace fastcal::cuda
