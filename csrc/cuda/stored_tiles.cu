#include "cuda/stored_tiles.cuh"

namespace fastcal::cuda {
namespace {

template <class T>
struct StoreArgs {
  PairSum<T> sum;
  Distance distance;
  StoredTiles<T> tiles;
  int64_t parts, axes;  // Each part sums so many axes into a copy of the tiles.
};

template <class T>
__global__ void __launch_bounds__(kBlock) store_kernel(const StoreArgs<T> args) {
  using Tile = PairTile<T>;
  __shared__ typename Tile::Stage stages[2];
  const StoredTiles<T>& tiles = args.tiles;
  if (args.sum.points.are_skipped()) return;
  const int64_t part = blockIdx.x % args.parts, tile = blockIdx.x / args.parts;
  const int64_t strip = tiles.first_strip + tile / tiles.sides, side = tile % tiles.sides;
  const int64_t set = strip / tiles.sides;
  const typename Tile::Span span{strip % tiles.sides * Tile::kSide, side * Tile::kSide,
                                 part * args.axes,
                                 at_most((part + 1) * args.axes, args.sum.points.dim)};
  Pack<T> sums[Tile::kMicro];
  const auto store = [&](int kind) {
    Pack<T>* to = tiles.packs + part * tiles.size() + tiles.place(strip, side, kind);
    FASTCAL_UNROLL
    for (int n = 0; n < Tile::kMicro; ++n) to[n * kBlock] = sums[n];
  };
  const T scale = tiles.kinds == 1 ? 1 : args.sum.kernel_of(set).scale;
  Tile::sum_differences(args.sum.points.select(set), args.distance, span, scale, stages, sums);
  store(0);
  if (tiles.kinds == 1) return;
  Tile::sum_over_axes(args.sum.residuals.select(set), span, T(1), stages, sums, Product{});
  store(1);
}

// Adds all parts into the first.
template <class T>
__global__ void __launch_bounds__(kBlock) join_kernel(const StoreArgs<T> args) {
  if (args.sum.points.are_skipped()) return;
  T* values = reinterpret_cast<T*>(args.tiles.packs);
  const int64_t size = args.tiles.size() * PairTile<T>::kMicro;
  for_each_index(size, [&](int64_t i) {
    double sum = 0;
    for (int64_t part = 0; part < args.parts; ++part) sum += values[part * size + i];
    values[i] = T(sum);
  });
}

}  // namespace

template <class T>
StoredTiles<T> store_tiles(const Launcher& launcher, const PairSum<T>& sum, Distance distance,
                           int64_t first_strip, int64_t strips) {
  using Tile = PairTile<T>;
  const int64_t sides = ceil_div(sum.points.count, Tile::kSide), count = strips * sides;
  StoreArgs<T> args{
      sum, distance, {nullptr, first_strip, strips, sides, sum.residuals.values ? 2 : 1}, 0, 0};
  const int64_t stages = ceil_div(sum.points.dim, Tile::kAxes);
  args.axes = ceil_div(stages, std::max<int64_t>(kFullGrid / 2 / count, 1)) * Tile::kAxes;
  args.parts = ceil_div(sum.points.dim, args.axes);
  args.tiles.packs = launcher.allocate<Pack<T>>(args.parts * args.tiles.size());
  launcher.launch(store_kernel<T>, count * args.parts, args);
  if (args.parts > 1) {
    launcher.launch(join_kernel<T>, grid_for_indices(args.tiles.size() * Tile::kMicro), args);
  }
  return args.tiles;
}

template StoredTiles<float> store_tiles(const Launcher&, const PairSum<float>&, Distance, int64_t,
                                        int64_t);
template StoredTiles<double> store_tiles(const Launcher&, const PairSum<double>&, Distance, int64_t,
                                         int64_t);

}  // namespace fastcal::cuda
