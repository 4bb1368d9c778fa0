#include "cuda/line.cuh"

namespace fastcal::cuda {
namespace {

template <class T>
struct KeyArgs {
  Points<T> points;
  double* keys;
};

template <class T>
__global__ void __launch_bounds__(kBlock) line_key_kernel(const KeyArgs<T> args) {
  const Points<T>& points = args.points;
  for_each_index(points.batch * points.count, [&](int64_t i) {
    const double point = points.values[i];
    // Adding 0 turns -0 into 0, so that no distance between them has a sign.
    args.keys[i] = points.counts(i % points.count) && is_finite(point) ? point + 0.0 : kInfinity;
  });
}

}  // namespace

template <class T>
SortedLines sort_lines(const Launcher& launcher, const Points<T>& points) {
  const int64_t size = points.batch * points.count;
  const SortedLines lines{launcher.allocate<double>(size), launcher.allocate<int64_t>(size),
                          points.batch, points.count, !points.counted};
  const Launcher::Scratch scratch(launcher);
  double* keys = launcher.allocate<double>(size);
  launcher.launch(line_key_kernel<T>, grid_for_indices(size), KeyArgs<T>{points, keys});
  launcher.sort({keys, lines.points, lines.order, lines.batch, lines.count});
  return lines;
}

template SortedLines sort_lines(const Launcher&, const Points<float>&);
template SortedLines sort_lines(const Launcher&, const Points<double>&);

}  // namespace fastcal::cuda
