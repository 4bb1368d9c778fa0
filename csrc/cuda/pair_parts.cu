#include "cuda/pair_parts.cuh"

namespace fastcal::cuda {
namespace {

template <class T>
struct GatherArgs {
  PairSum<T> sum;
  PairParts<T> parts;
  int64_t sets;  // whose totals are due
};

template <class T>
__global__ void __launch_bounds__(kBlock) gather_kernel(const GatherArgs<T> args) {
  const PairSum<T>& sum = args.sum;
  const PairParts<T>& parts = args.parts;
  if (sum.points.are_skipped()) return;
  const int64_t per_set = parts.strips_per_set * parts.splits, dim = sum.points.dim;
  for_each_index(args.sets * kWarp, [&](int64_t i) {  // a warp for each set
    const int64_t set = i / kWarp;
    double terms = 0, squares = 0;
    for (int64_t part = set * per_set + i % kWarp; part < (set + 1) * per_set; part += kWarp) {
      terms += parts.sums[part];
      if (parts.square_sums) squares += parts.square_sums[part];
    }
    terms = reduce_group(terms, kWarp, Sum{});
    squares = reduce_group(squares, kWarp, Sum{});
    if (i % kWarp == 0) sum.totals[set] = {terms, squares};
  });
  if (!parts.per_point) return;
  const int64_t size = parts.strip_rows * dim;
  int64_t known_set = -1;
  double unit = 0;
  for_each_index(parts.strips * size, [&](int64_t i) {
    const int64_t strip = i / size, set = (parts.first_strip + strip) / parts.strips_per_set;
    const int64_t in_set = i + (parts.first_strip - set * parts.strips_per_set) * size;
    if (in_set >= sum.points.count * dim) return;
    if (set != known_set) unit = sum.kernel_of(known_set = set).gradient_unit;
    double total = 0;
    for (int64_t split = 0; split < parts.splits; ++split) {
      total += parts.per_point[(strip * (parts.splits - 1) + split) * size + i];
    }
    sum.per_point[set * sum.points.count * dim + in_set] = total * unit;
  });
}

}  // namespace

template <class T>
void gather(const Launcher& launcher, const PairSum<T>& sum, const PairParts<T>& parts) {
  const int64_t batch = sum.points.batch;
  const bool is_last =
      !parts.per_point || parts.first_strip + parts.strips == batch * parts.strips_per_set;
  const int64_t sets = is_last ? batch : 0;
  const int64_t values = parts.per_point ? parts.strips * parts.strip_rows * sum.points.dim : 0;
  launcher.launch(gather_kernel<T>, grid_for_indices(std::max(values, sets * kWarp)),
                  GatherArgs<T>{sum, parts, sets});
}

template void gather(const Launcher&, const PairSum<float>&, const PairParts<float>&);
template void gather(const Launcher&, const PairSum<double>&, const PairParts<double>&);

}  // namespace fastcal::cuda
