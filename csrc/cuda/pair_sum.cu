// The kernel sum over ordered pairs: see math/pair_kernel.h. Each pair is visited from both ends,
// so that a block owns its rows' gradient and no float atomics are needed. Columns are dealt out
// among `splits` blocks to fill the device.
#include "cuda/pair_sum.cuh"

namespace fastcal::cuda {
namespace {

// One block's part: some rows of one set, against every `splits`-th tile of its columns.
template <class T>
struct Share {
  Points<T> points, residuals;
  PairKernel<T> kernel;
  int64_t row_tile, split;
  double* descent;  // [count][dim]

  explicit FASTCAL_DEVICE Share(const PairSumArgs<T>& args) {
    const int64_t set = blockIdx.x / args.blocks_per_set, block = blockIdx.x % args.blocks_per_set;
    points = args.points.select(set);
    residuals = args.residuals.select(set);
    kernel = args.kernel_of(set);
    row_tile = block / args.splits;
    split = block % args.splits;
    const int64_t start = (set * args.splits + split) * points.count * points.dim;
    descent = args.descent ? args.descent + start : nullptr;
  }
};

template <class T>
FASTCAL_DEVICE void store_totals(const PairSumArgs<T>& args, double sum, double squares,
                                 int threads) {
  sum = reduce_group(sum, threads, Sum{});
  if (threadIdx.x == 0) args.sums[blockIdx.x] = sum;
  if (!args.square_sums) return;
  squares = reduce_group(squares, threads, Sum{});
  if (threadIdx.x == 0) args.square_sums[blockIdx.x] = squares;
}

constexpr int kNarrowRows = 128, kNarrowColumns = 64;
template <class T>
constexpr int kMaxNarrowDim = sizeof(T) == 4 ? 16 : 12;  // more would spill registers

// Few classes: a thread keeps one row in registers and reads the columns from shared memory.
template <class T, int Dim>
__global__ void __launch_bounds__(kNarrowRows) narrow_sum_kernel(const PairSumArgs<T> args) {
  struct alignas(16) Column {
    T point[Dim], residual[Dim];
  };
  __shared__ Column columns[kNarrowColumns];
  __shared__ double descent[Dim][kNarrowRows];  // a thread's own, touched once per tile
  const Share<T> share(args);
  const PairKernel<T> kernel = share.kernel;
  const int64_t count = share.points.count, dim = share.points.dim, split = share.split;
  const int64_t row = share.row_tile * kNarrowRows + threadIdx.x;
  T point[Dim], residual[Dim];
  FASTCAL_UNROLL
  for (int axis = 0; axis < Dim; ++axis) {
    point[axis] = share.points.at(row, axis) * kernel.scale;
    residual[axis] = share.residuals.at(row, axis);
    descent[axis][threadIdx.x] = 0;
  }

  double sum = 0, square_sum = 0;
  for (int64_t first = split * kNarrowColumns; first < count;
       first += args.splits * kNarrowColumns) {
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
    if (kernel.is_rbf && args.descent) {  // training gets a loop without branches
      FASTCAL_UNROLL_BY(2)
      for (int j = 0; j < kNarrowColumns; ++j) add_pair(j, true, true);
    } else {
      FASTCAL_UNROLL_BY(1)
      for (int j = 0; j < kNarrowColumns; ++j) add_pair(j, kernel.is_rbf, args.descent != nullptr);
    }
    sum += tile_sum;
    square_sum += tile_squares;
    FASTCAL_UNROLL
    for (int axis = 0; axis < Dim; ++axis) descent[axis][threadIdx.x] += tile_descent[axis];
  }

  if (args.descent && row < count) {
    FASTCAL_UNROLL
    for (int axis = 0; axis < Dim; ++axis) {
      if (axis < dim) share.descent[row * dim + axis] = descent[axis][threadIdx.x];
    }
  }
  store_totals(args, sum, square_sum, kNarrowRows);
}

// A tile's kernels and pulls, as [column][row].
template <class T>
struct TileTerms {
  typename PairTile<T>::Line kernels[PairTile<T>::kSide], pulls[PairTile<T>::kSide];
};

// Here thread (x, y) takes axis x of the rows from y kMicro. It is their only writer in `descent`.
template <class T>
FASTCAL_DEVICE void add_descent(const Share<T>& share, int64_t first_row, int64_t first_column,
                                const TileTerms<T>& terms, typename PairTile<T>::Stage (&stages)[2],
                                bool overwrite) {
  using Tile = PairTile<T>;
  const T scale = share.kernel.scale;
  const int64_t row = first_row + Tile::y() * Tile::kMicro, dim = share.points.dim;
  for (int64_t first_axis = 0; first_axis < dim; first_axis += Tile::kAxes) {
    __syncthreads();  // the stages' last readers are done
    Tile::stage(share.points, first_column, first_axis, scale, stages[0]);
    Tile::stage(share.residuals, first_column, first_axis, T(1), stages[1]);
    __syncthreads();  // the stages and the terms are full
    const int64_t axis = first_axis + Tile::x();
    T point[Tile::kMicro], sum[Tile::kMicro] = {};
    FASTCAL_UNROLL
    for (int m = 0; m < Tile::kMicro; ++m) point[m] = share.points.at(row + m, axis) * scale;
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
    for (int m = 0; m < Tile::kMicro; ++m) {
      if (row + m >= share.points.count || axis >= dim) continue;
      double& target = share.descent[(row + m) * dim + axis];
      target = overwrite ? sum[m] : target + sum[m];
    }
  }
}

// Many classes: square tiles, with the axes streamed through shared memory.
template <class T>
__global__ void __launch_bounds__(kBlock) tiled_sum_kernel(const PairSumArgs<T> args) {
  using Tile = PairTile<T>;
  __shared__ typename Tile::Stage stages[2];
  __shared__ TileTerms<T> terms;
  const Share<T> share(args);
  const PairKernel<T> kernel = share.kernel;
  const int64_t count = share.points.count, split = share.split;
  const int64_t first_row = share.row_tile * Tile::kSide;
  double sum = 0, square_sum = 0;
  for (int64_t first = split * Tile::kSide; first < count; first += args.splits * Tile::kSide) {
    Pack<T> squares[Tile::kMicro], products[Tile::kMicro];
    Tile::squared_distances(share.points, args.distance, first_row, first, kernel.scale, stages,
                            squares);
    Tile::sum_over_axes(share.residuals, first_row, first, T(1), stages, products, Product{});
    const bool on_diagonal = first == first_row && Tile::x() == Tile::y();
    T tile_sum = 0, tile_squares = 0;
    Tile::for_each_pair([&](int m, int n) {
      T &square = squares[n].at[m], &product = products[n].at[m];
      const PairTerm<T> term = kernel(on_diagonal && m == n ? T(kInfinity) : square, product);
      tile_sum += term.value;
      tile_squares += term.value * term.value;
      square = term.kernel;
      product = term.pull;
    });
    sum += tile_sum;
    square_sum += tile_squares;
    if (!args.descent) continue;
    // The barriers in sum_over_axes have seen the last tile's readers of `terms` out.
    FASTCAL_UNROLL
    for (int n = 0; n < Tile::kMicro; ++n) {
      terms.kernels[Tile::y() * Tile::kMicro + n][Tile::x()] = squares[n];
      terms.pulls[Tile::y() * Tile::kMicro + n][Tile::x()] = products[n];
    }
    add_descent(share, first_row, first, terms, stages, first == split * Tile::kSide);
  }
  store_totals(args, sum, square_sum, kBlock);
}

template <class T>
void launch(const Launcher& launcher, PairSumArgs<T>& args) {
  constexpr int64_t kSpareElements = 1 << 22;
  const int64_t batch = args.points.batch, count = args.points.count, dim = args.points.dim;
  args.distance = dim == 1 ? Distance::kEuclidean : distance_of(args.kernel);
  const bool narrow = dim <= kMaxNarrowDim<T> && args.distance == Distance::kEuclidean;
  const int64_t row_tiles =
      std::max<int64_t>(ceil_div(count, narrow ? kNarrowRows : PairTile<T>::kSide), 1);
  const int64_t column_tiles = ceil_div(count, narrow ? kNarrowColumns : PairTile<T>::kSide);
  const int64_t size = batch * count * dim;
  const int64_t affordable = std::max<int64_t>(kSpareElements / (size + 1), 4);
  args.splits =
      grid_for(column_tiles, std::min(ceil_div(kFullGrid, batch * row_tiles), affordable));
  args.blocks_per_set = row_tiles * args.splits;
  const int64_t blocks = batch * args.blocks_per_set;
  const bool per_point = args.wanted != PerPoint::kNothing;
  args.sums = launcher.allocate<double>(2 * blocks + (per_point ? args.splits * size : 0));
  args.square_sums = args.wanted == PerPoint::kSmoothed ? args.sums + blocks : nullptr;
  args.descent = per_point ? args.sums + 2 * blocks : nullptr;
  constexpr int kTenOrMore = sizeof(T) == 4 ? 10 : 12;
  const auto kernel = !narrow     ? tiled_sum_kernel<T>
                      : dim == 1  ? narrow_sum_kernel<T, 1>
                      : dim <= 4  ? narrow_sum_kernel<T, 4>
                      : dim <= 8  ? narrow_sum_kernel<T, 8>
                      : dim <= 10 ? narrow_sum_kernel<T, kTenOrMore>
                      : dim <= 12 ? narrow_sum_kernel<T, 12>
                                  : narrow_sum_kernel<T, kMaxNarrowDim<T>>;
  launcher.launch(kernel, blocks, args, narrow ? kNarrowRows : kBlock);
}

}  // namespace

void launch_pair_sum(const Launcher& launcher, PairSumArgs<float>& args) { launch(launcher, args); }
void launch_pair_sum(const Launcher& launcher, PairSumArgs<double>& args) {
  launch(launcher, args);
}

}  // namespace fastcal::cuda
