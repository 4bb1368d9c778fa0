// The kernel sum over ordered pairs: see math/pair_kernel.h. Each pair is visited from both ends,
// so that a block owns its rows' gradient and no float atomics are needed. Columns are dealt out
// among `splits` blocks to fill the device.
#include "cuda/pair_parts.cuh"
#include "cuda/stored_tiles.cuh"

namespace fastcal::cuda {
namespace {

template <class T>
struct SumArgs {
  PairSum<T> sum;
  Distance distance;
  PairParts<T> parts;
  StoredTiles<T> stored;
  int64_t chunks, chunk_axes;  // Each chunk of the gradient's axes has blocks of its own.
};

// One block's part: a strip of one set's rows, against every `splits`-th tile of its columns.
template <class T>
struct Share {
  Points<T> points, residuals;
  PairKernel<T> kernel;
  int part, row_tile, split;
  T* descent;  // [strip_rows][dim] or null

  explicit FASTCAL_DEVICE Share(const SumArgs<T>& args) {
    const PairParts<T>& parts = args.parts;
    const int64_t in_launch = blockIdx.x / args.chunks;
    part = int(parts.first_strip * parts.splits + in_launch);
    const int64_t strip = part / parts.splits, set = strip / parts.strips_per_set;
    points = args.sum.points.select(set);
    residuals = args.sum.residuals.select(set);
    kernel = args.sum.kernel_of(set);
    row_tile = int(strip % parts.strips_per_set);
    split = int(part % parts.splits);
    descent =
        parts.per_point ? parts.per_point + in_launch * parts.strip_rows * points.dim : nullptr;
  }
};

constexpr int kNarrowRows = 128, kNarrowColumns = 64;
template <class T>
constexpr int kMaxNarrowDim = sizeof(T) == 4 ? 16 : 12;  // more would spill registers

// How many blocks fit on a multiprocessor with no register spilled.
template <class T, int Dim>
constexpr int kResidentNarrow = sizeof(T) == 8 ? 2
                                : Dim <= 4     ? 5
                                : Dim <= 10    ? 4
                                               : 3;

// Few classes: a thread keeps one row in registers and reads the columns from shared memory.
template <class T, int Dim>
__global__ void __launch_bounds__(kNarrowRows, (kResidentNarrow<T, Dim>))
    narrow_sum_kernel(const SumArgs<T> args) {
  struct alignas(16) Column {
    T point[Dim], residual[Dim];
  };
  __shared__ Column columns[kNarrowColumns];
  __shared__ double descent[Dim][kNarrowRows];  // a thread's own, touched once per tile
  if (args.sum.points.are_skipped()) return;
  const Share<T> share(args);
  const PairKernel<T> kernel = share.kernel;
  const int64_t count = share.points.count, dim = share.points.dim, split = share.split;
  const int64_t row = int64_t{share.row_tile} * kNarrowRows + threadIdx.x;
  T point[Dim], residual[Dim];
  FASTCAL_UNROLL
  for (int axis = 0; axis < Dim; ++axis) {
    point[axis] = share.points.at(row, axis) * kernel.scale;
    residual[axis] = share.residuals.at(row, axis);
    descent[axis][threadIdx.x] = 0;
  }

  double sum = 0, square_sum = 0;
  for (int64_t first = split * kNarrowColumns; first < count;
       first += args.parts.splits * kNarrowColumns) {
    __syncthreads();  // the last tile has been read
    FASTCAL_UNROLL_BY(2)
    for (int i = threadIdx.x; i < kNarrowColumns * Dim; i += kNarrowRows) {
      columns[i / Dim].point[i % Dim] = share.points.at(first + i / Dim, i % Dim) * kernel.scale;
      columns[i / Dim].residual[i % Dim] = share.residuals.at(first + i / Dim, i % Dim);
    }
    __syncthreads();  // this tile is full
    const int own = row >= first && row < first + kNarrowColumns ? int(row - first) : -1;
    T tile_sum = 0, tile_squares = 0, tile_descent[Dim] = {};
    const auto add_pair = [&](int j, bool is_rbf, bool with_descent) {
      const Column column = columns[j];
      T square = 0, product = 0;
      FASTCAL_UNROLL
      for (int axis = 0; axis < Dim; ++axis) {
        square += SquaredDifference{}(point[axis], column.point[axis]);
        product += residual[axis] * column.residual[axis];
      }
      if (j == own) square = T(kInfinity);
      const PairTerm<T> term =
          is_rbf ? kernel.rbf(square, product) : kernel.laplacian(square, product);
      tile_sum += term.value;
      tile_squares += term.value * term.value;
      if (!with_descent) return;
      FASTCAL_UNROLL
      for (int axis = 0; axis < Dim; ++axis) {
        tile_descent[axis] += term.kernel * column.residual[axis];
        tile_descent[axis] += term.pull * (point[axis] - column.point[axis]);
      }
    };
    if (kernel.is_rbf && share.descent) {  // training gets a loop without branches
      FASTCAL_UNROLL_BY(2)
      for (int j = 0; j < kNarrowColumns; ++j) add_pair(j, true, true);
    } else {
      FASTCAL_UNROLL_BY(1)
      for (int j = 0; j < kNarrowColumns; ++j) add_pair(j, kernel.is_rbf, share.descent != nullptr);
    }
    sum += tile_sum;
    square_sum += tile_squares;
    FASTCAL_UNROLL
    for (int axis = 0; axis < Dim; ++axis) descent[axis][threadIdx.x] += tile_descent[axis];
  }

  if (share.descent && row < count) {
    FASTCAL_UNROLL
    for (int axis = 0; axis < Dim; ++axis) {
      if (axis < dim) share.descent[threadIdx.x * dim + axis] = T(descent[axis][threadIdx.x]);
    }
  }
  args.parts.store(share.part, sum, square_sum, kNarrowRows);
}

// A tile's kernels and pulls, as [column][row].
template <class T>
struct TileTerms {
  typename PairTile<T>::Line kernels[PairTile<T>::kSide], pulls[PairTile<T>::kSide];
};

constexpr int kMostStages = 8;  // of axes, for one block's gradient

// Adds a tile's part of the gradient on kAxes axes. Here thread (x, y) takes axis x of the rows
// from y kMicro.
template <class T>
FASTCAL_DEVICE void add_descent(const Share<T>& share, typename PairTile<T>::Span span,
                                const TileTerms<T>& terms, typename PairTile<T>::Stage (&stages)[2],
                                Pack<T>& descent) {
  using Tile = PairTile<T>;
  const T scale = share.kernel.scale;
  const int64_t row = span.first_row + Tile::y() * Tile::kMicro, axis = span.first_axis + Tile::x();
  __syncthreads();  // the stages' last readers are done
  Tile::stage(share.points, span.first_column, span.first_axis, scale, stages[0]);
  Tile::stage(share.residuals, span.first_column, span.first_axis, T(1), stages[1]);
  __syncthreads();  // the stages and the terms are full
  T point[Tile::kMicro], sum[Tile::kMicro] = {};
  FASTCAL_UNROLL
  for (int m = 0; m < Tile::kMicro; ++m) point[m] = share.points.at(row + m, axis) * scale;
  FASTCAL_UNROLL_BY(2)
  for (int pack = 0; pack < Tile::kThreadsAcross; ++pack) {
    const Pack<T> points = stages[0][Tile::x()][pack], residuals = stages[1][Tile::x()][pack];
    FASTCAL_UNROLL
    for (int n = 0; n < Tile::kMicro; ++n) {
      const Pack<T> kernels = terms.kernels[pack * Tile::kMicro + n][Tile::y()];
      const Pack<T> pulls = terms.pulls[pack * Tile::kMicro + n][Tile::y()];
      FASTCAL_UNROLL
      for (int m = 0; m < Tile::kMicro; ++m) {
        sum[m] += kernels.at[m] * residuals.at[n];
        sum[m] += pulls.at[m] * (point[m] - points.at[n]);
      }
    }
  }
  FASTCAL_UNROLL
  for (int m = 0; m < Tile::kMicro; ++m) descent.at[m] += sum[m];
}

// Many classes: square tiles, with the axes streamed through shared memory.
template <class T>
__global__ void __launch_bounds__(kBlock, 2) tiled_sum_kernel(const SumArgs<T> args) {
  using Tile = PairTile<T>;
  __shared__ typename Tile::Stage stages[2];
  __shared__ TileTerms<T> terms;
  if (args.sum.points.are_skipped()) return;
  const Share<T> share(args);
  const PairKernel<T> kernel = share.kernel;
  const int64_t count = share.points.count, dim = share.points.dim;
  const int64_t first_row = int64_t{share.row_tile} * Tile::kSide;
  const int strip = int(share.part / args.parts.splits),
            first_axis = int(blockIdx.x % args.chunks * args.chunk_axes);
  const int axes = share.descent ? int(at_most(dim - first_axis, args.chunk_axes)) : 0;
  double sum = 0, square_sum = 0;
  const int stages_held = (axes + Tile::kAxes - 1) / Tile::kAxes;
  const auto descent = [](int stage) -> Pack<T>& {  // a thread's own
    return dynamic_shared<Pack<T>>()[stage * kBlock + threadIdx.x];
  };
  for (int stage = 0; stage < stages_held; ++stage) descent(stage) = {};
  for (int side = share.split; int64_t{side} * Tile::kSide < count;
       side += int(args.parts.splits)) {
    typename Tile::Span span{first_row, int64_t{side} * Tile::kSide, 0, dim};
    // The distances wait in the thread's own part of `terms`, which frees their registers.
    const auto own = [&](auto& lines, int n) -> Pack<T>& {
      return lines[Tile::y() * Tile::kMicro + n][Tile::x()];
    };
    Pack<T> sums[Tile::kMicro];
    args.stored.packs
        ? args.stored.load(strip, side, 0, sums)
        : Tile::sum_differences(share.points, args.distance, span, kernel.scale, stages, sums);
    Tile::to_squares(args.distance, sums);
    __syncthreads();  // the last tile's terms have been read
    FASTCAL_UNROLL
    for (int n = 0; n < Tile::kMicro; ++n) own(terms.kernels, n) = sums[n];
    args.stored.packs ? args.stored.load(strip, side, 1, sums)
                      : Tile::sum_over_axes(share.residuals, span, T(1), stages, sums, Product{});
    const bool on_diagonal = side == share.row_tile && Tile::x() == Tile::y();
    T tile_sum = 0, tile_squares = 0;
    FASTCAL_UNROLL
    for (int n = 0; n < Tile::kMicro; ++n) {
      const Pack<T> squares = own(terms.kernels, n);
      Pack<T> kernels, pulls;
      FASTCAL_UNROLL
      for (int m = 0; m < Tile::kMicro; ++m) {
        const auto term =
            kernel(on_diagonal && m == n ? T(kInfinity) : squares.at[m], sums[n].at[m]);
        tile_sum += term.value;
        tile_squares += term.value * term.value;
        kernels.at[m] = term.kernel, pulls.at[m] = term.pull;
      }
      own(terms.kernels, n) = kernels, own(terms.pulls, n) = pulls;
    }
    sum += tile_sum;
    square_sum += tile_squares;
    for (int stage = 0; stage < stages_held; ++stage) {
      span.first_axis = first_axis + stage * Tile::kAxes;
      add_descent(share, span, terms, stages, descent(stage));
    }
  }
  for (int stage = 0; stage < stages_held; ++stage) {
    const int axis = stage * Tile::kAxes + Tile::x();
    FASTCAL_UNROLL
    for (int m = 0; m < Tile::kMicro; ++m) {
      const int row = Tile::y() * Tile::kMicro + m;
      if (first_row + row < count && axis < axes)
        share.descent[row * dim + first_axis + axis] = descent(stage).at[m];
    }
  }
  if (first_axis == 0) args.parts.store(share.part, sum, square_sum, kBlock);
}

template <class T>
void launch_narrow(const Launcher& launcher, SumArgs<T>& args) {
  const Points<T>& points = args.sum.points;
  const int64_t strips = points.batch * std::max<int64_t>(ceil_div(points.count, kNarrowRows), 1),
                dim = points.dim;
  args.parts = allocate_parts(launcher, args.sum, kNarrowRows, kNarrowColumns, strips, 1);
  constexpr int kTenOrMore = sizeof(T) == 4 ? 10 : 12;
  const auto kernel = dim == 1    ? narrow_sum_kernel<T, 1>
                      : dim <= 4  ? narrow_sum_kernel<T, 4>
                      : dim <= 8  ? narrow_sum_kernel<T, 8>
                      : dim <= 10 ? narrow_sum_kernel<T, kTenOrMore>
                      : dim <= 12 ? narrow_sum_kernel<T, 12>
                                  : narrow_sum_kernel<T, kMaxNarrowDim<T>>;
  launcher.launch(kernel, strips * args.parts.splits, args, kNarrowRows);
  gather(launcher, args.sum, args.parts);
}

template <class T>
void launch_tiled(const Launcher& launcher, SumArgs<T>& args) {
  using Tile = PairTile<T>;
  const Points<T>& points = args.sum.points;
  const int64_t sides = std::max<int64_t>(ceil_div(points.count, Tile::kSide), 1);
  const int64_t strips = points.batch * sides;
  const bool is_few = has_few_tiles(launcher, points);
  // A block keeps the gradient of some stages of axes in shared memory.
  constexpr int kStageBytes = kBlock * sizeof(Pack<T>);
  int64_t held = 0;
  if (args.sum.per_point && points.count > 0) {
    const int64_t stages = ceil_div(points.dim, Tile::kAxes);
    held =
        std::min<int64_t>({is_few ? ceil_div(stages * strips * sides, kFullGrid) : stages,
                           kMostStages, launcher.shared_limit(tiled_sum_kernel<T>) / kStageBytes});
    args.chunk_axes = held * Tile::kAxes;
    args.chunks = ceil_div(stages, held);
  }
  const bool stores = is_few || args.chunks > 1;
  const int64_t in_panel = FASTCAL_PANEL_PAIRS / (sides * Tile::kSide * Tile::kSide);
  const int64_t step = stores ? std::clamp<int64_t>(in_panel, 1, strips) : strips;
  args.parts = allocate_parts(launcher, args.sum, Tile::kSide, Tile::kSide, step, args.chunks);
  for (int64_t first = 0; first < strips; first += step) {
    const Launcher::Scratch scratch(launcher);
    const int64_t taken = args.parts.strips = std::min(step, strips - first);
    args.parts.first_strip = first;
    if (stores) args.stored = store_tiles(launcher, args.sum, args.distance, first, taken);
    launcher.launch(tiled_sum_kernel<T>, taken * args.parts.splits * args.chunks, args, kBlock,
                    int(held) * kStageBytes);
    if (args.sum.per_point || first + taken == strips) gather(launcher, args.sum, args.parts);
  }
}

}  // namespace

template <class T>
void sum_by_differences(const Launcher& launcher, const PairSum<T>& sum) {
  if (sum.points.batch == 0) return;
  const Launcher::Scratch scratch(launcher);
  const Distance distance = sum.points.dim == 1 ? Distance::kEuclidean : distance_of(sum.kernel);
  SumArgs<T> args{sum, distance, {}, {}, 1, 0};
  const bool is_narrow = sum.points.dim <= kMaxNarrowDim<T> && distance == Distance::kEuclidean;
  is_narrow ? launch_narrow(launcher, args) : launch_tiled(launcher, args);
}

template void sum_by_differences(const Launcher&, const PairSum<float>&);
template void sum_by_differences(const Launcher&, const PairSum<double>&);

}  // namespace fastcal::cuda
