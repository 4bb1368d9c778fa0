// Product sums of up to 128 classes. A warp keeps 16 rows in registers, and the block streams the
// columns through shared memory. A pair's weights go from one product's registers into the next.
//
// Of each [16 x 8] result, a lane holds rows lane / 4 and lane / 4 + 8, and two columns from
// lane % 4 * 2.
#include "cuda/product_sum.cuh"

namespace fastcal::cuda {
namespace {

constexpr int kStep = 16;  // axes in one mma
constexpr int kMaxSplits = 16;

FASTCAL_DEVICE int lane() { return threadIdx.x % kWarp; }
FASTCAL_DEVICE int first_own_row() { return threadIdx.x / kWarp * 16 + lane() / 4; }
FASTCAL_DEVICE int first_own_column() { return lane() % 4 * 2; }

// A [16 x 16] block of a left operand.
struct alignas(16) Fragment {
  unsigned low[4], high[4];

  FASTCAL_DEVICE void set(int word, SplitPair pair) {
    low[word] = pair.low, high[word] = pair.high;
  }
};

// The warp's rows of the points (0) or of the residuals (1). Steps from `Held` on find no room in
// registers, and wait in shared memory.
template <int Steps, int Held = Steps>
class RowFragments {
 public:
  FASTCAL_DEVICE RowFragments(const SplitRows& split, int64_t row, int vector) {
    constexpr int kWidth = Steps * kStep;
    const Float16* first = split.values + (row * 2 + vector) * 2 * kWidth + first_own_column();
    FASTCAL_UNROLL
    for (int step = 0; step < Steps; ++step) {
      FASTCAL_UNROLL
      for (int word = 0; word < 4; ++word) {
        const Float16* low = first + word % 2 * 8 * 4 * kWidth + step * kStep + word / 2 * 8;
        (*this)[step].set(word, {*reinterpret_cast<const unsigned*>(low + kWidth),
                                 *reinterpret_cast<const unsigned*>(low)});
      }
    }
  }

  FASTCAL_DEVICE Fragment& operator[](int step) {
    if constexpr (Held < Steps) {
      __shared__ Fragment waiting[Steps - Held][kBlock];
      if (step >= Held) return waiting[step - Held][threadIdx.x];
    }
    return held_[step];
  }

 private:
  Fragment held_[Held];
};

// Columns in shared memory: their points alone, or with two vectors their residuals too.
template <int Steps, int Vectors, class Tag>
struct ColumnTile {
  static constexpr int kWidth = Steps * kStep, kSize = 2 * Vectors * kWidth;
  static constexpr int kColumns = Steps == 1 ? 128 : Steps <= 4 ? 64 : 32;
  Float16 values[kColumns][kSize + 8];  // The 8 spread a matrix's rows over the banks.
  Tag tags[kColumns];

  FASTCAL_DEVICE void fetch(const SplitRows& split, const Tag* all_tags, int64_t first) {
    constexpr int kPacks = kSize / 8;
    const Float16* from = split.values + first * 4 * kWidth;
    FASTCAL_UNROLL_BY(1)
    for (int i = threadIdx.x; i < kColumns * kPacks; i += kBlock) {
      copy_async(&values[i / kPacks][i % kPacks * 8],
                 from + i / kPacks * 4 * kWidth + i % kPacks * 8);
    }
    if (threadIdx.x < kColumns / 2)
      copy_async(tags + 2 * threadIdx.x, all_tags + first + 2 * threadIdx.x);
  }

  FASTCAL_DEVICE Pack<Tag> own_tags(int column) const {
    return *reinterpret_cast<const Pack<Tag>*>(tags + column + first_own_column());
  }

  // The dot products of the warp's rows with 8 columns.
  template <class Rows>
  FASTCAL_DEVICE void dots(Rows& rows, int vector, int column, float (&whole)[4]) const {
    float small[4] = {};  // Apart from these, the whole numbers' sum stays exact.
    FASTCAL_UNROLL
    for (int step = 0; step < Steps; ++step) {
      unsigned b[4];  // low, then high
      load_matrices<false>(b, &values[column + lane() % 8][(2 * vector + lane() / 16) * kWidth +
                                                           step * kStep + (lane() & 8)]);
      mma(whole, rows[step].high, b[2], b[3]);
      mma(small, rows[step].high, b[0], b[1]);
      mma(small, rows[step].low, add_halves(b[0], b[2]), add_halves(b[1], b[3]));
    }
    FASTCAL_UNROLL
    for (int i = 0; i < 4; ++i) whole[i] += small[i];
  }

  // Adds the weights of 16 columns times 8 of their axes.
  FASTCAL_DEVICE void weigh(const Fragment& weights, int vector, int column, int axis,
                            float (&sums)[4]) const {
    unsigned b[4];
    load_matrices<true>(b,
                        &values[column + lane() % 16][(2 * vector + lane() / 16) * kWidth + axis]);
    mma(sums, weights.low, b[2], b[3]);
    mma(sums, weights.high, b[0], b[1]);
    mma(sums, weights.high, b[2], b[3]);
  }
};

template <int Steps>
using MedianTile = ColumnTile<Steps, 1, MedianTag>;
template <int Steps>
using SumTile = ColumnTile<Steps, 2, SumTag>;

struct FusedArgs {
  SplitRows split;
  RowParts parts;
  int pass;

  FASTCAL_DEVICE int first_row() const { return blockIdx.x / int(parts.splits) * kProductRows; }
  FASTCAL_DEVICE int own_split() const { return blockIdx.x % int(parts.splits); }
};

// Calls body(tile, its first column) for the block's tiles from `start` on, and fetches one ahead.
template <class Tile, class Tag, class Body>
FASTCAL_DEVICE void for_each_tile(const FusedArgs& args, const Tag* tags, int start, Body body) {
  Tile* tiles = dynamic_shared<Tile>();
  const int stride = int(args.parts.splits) * Tile::kColumns,
            end = int(args.split.sum.points.count);
  int first = start + args.own_split() * Tile::kColumns;
  if (first < end) tiles[0].fetch(args.split, tags, first);
  for (int turn = 0; first < end; first += stride, turn ^= 1) {
    wait_for_copies();
    __syncthreads();  // this tile has arrived, and the other has been read
    if (first + stride < end) tiles[turn ^ 1].fetch(args.split, tags, first + stride);
    body(tiles[turn], first);
  }
}

// One pass of the median over the pairs i < j.
template <int Steps>
__global__ void __launch_bounds__(kBlock) fused_count_kernel(const FusedArgs args) {
  using Tile = MedianTile<Steps>;
  if (!kHasTensorCores) return;
  const KeyCounter counter(*args.split.state, args.pass);
  const MedianTag* tags = args.split.median_tags;
  const int row = args.first_row() + first_own_row();
  const MedianTag own[2] = {tags[row], tags[row + 8]};
  RowFragments<Steps> points(args.split, row, 0);
  for_each_tile<Tile>(args, tags, args.first_row(), [&](const Tile& tile, int first) {
    const int lead = row - first - first_own_column();
    FASTCAL_UNROLL_BY(4)
    for (int column = 0; column < Tile::kColumns; column += 8) {
      float dots[4] = {};
      tile.dots(points, 0, column, dots);
      const Pack<MedianTag> others = tile.own_tags(column);
      FASTCAL_UNROLL
      for (int i = 0; i < 4; ++i) {
        counter.count(dots[i], own[i / 2], others.at[i % 2], column + i % 2 - i / 2 * 8 > lead);
      }
    }
  });
  counter.flush();
}

template <int Steps>
__global__ void __launch_bounds__(kBlock, Steps <= 2 ? 2 : 1)
    fused_sum_kernel(const FusedArgs args) {
  using Tile = SumTile<Steps>;
  if (!kHasTensorCores || !*args.split.is_done) return;
  const ProductPlan& plan = args.split.state->plan;
  const SumTag* tags = args.split.sum_tags;
  const int row = args.first_row() + first_own_row();
  const SumTag own[2] = {tags[row], tags[row + 8]};
  const float rate = plan.rate, residual_factor = plan.residual_factor;
  const float point_factors[2] = {own[0].other * plan.point_factor,
                                  own[1].other * plan.point_factor};
  RowFragments<Steps> points(args.split, row, 0);
  RowFragments<Steps, (Steps < 7 ? Steps : 13 - Steps)> residuals(args.split, row, 1);
  float descent[2 * Steps][4] = {};
  __shared__ double all_terms[kBlock][2];  // Registers are scarce, and a tile touches these once.
  double* terms = all_terms[threadIdx.x];
  terms[0] = terms[1] = 0;
  const int gradient_axes = args.parts.descent ? int(args.split.sum.points.dim) : 0;
  for_each_tile<Tile>(args, tags, 0, [&](const Tile& tile, int first) {
    const int lead = row - first - first_own_column();
    float tile_terms[2] = {};
    FASTCAL_UNROLL_BY(1)
    for (int run = 0; run < Tile::kColumns; run += kStep) {
      Fragment of_residuals, of_points;
      FASTCAL_UNROLL
      for (int n = 0; n < 2; ++n) {
        const int column = run + 8 * n;
        float dots[4] = {}, products[4] = {}, by_residual[4], by_point[4];
        tile.dots(points, 0, column, dots);
        tile.dots(residuals, 1, column, products);
        const Pack<SumTag> others = tile.own_tags(column);
        FASTCAL_UNROLL
        for (int i = 0; i < 4; ++i) {
          const SumTag other = others.at[i % 2];
          const float exponent =
              (dots[i] + own[i / 2].minus_half_square + other.minus_half_square) * rate;
          const float kernel =
              column + i % 2 - i / 2 * 8 == lead ? 0 : power_of_two(exponent) * other.other;
          const float term = kernel * products[i];
          tile_terms[i / 2] += term;
          by_residual[i] = kernel * residual_factor;
          by_point[i] = term * point_factors[i / 2];
        }
        FASTCAL_UNROLL
        for (int half = 0; half < 2; ++half) {
          of_residuals.set(2 * n + half,
                           SplitPair::of(by_residual[2 * half], by_residual[2 * half + 1]));
          of_points.set(2 * n + half, SplitPair::of(by_point[2 * half], by_point[2 * half + 1]));
        }
      }
      FASTCAL_UNROLL
      for (int axes = 0; axes < 2 * Steps; ++axes) {
        // The branch also keeps the compiler from starting more products than registers can hold.
        if (axes % 4 == 0 && 8 * axes >= gradient_axes) break;
        float sums[4] = {};  // A longer sum on the tensor cores would be biased.
        tile.weigh(of_residuals, 1, run, 8 * axes, sums);
        tile.weigh(of_points, 0, run, 8 * axes, sums);
        FASTCAL_UNROLL
        for (int i = 0; i < 4; ++i) descent[axes][i] += sums[i];
      }
    }
    terms[0] += tile_terms[0], terms[1] += tile_terms[1];
  });
  FASTCAL_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int64_t at = args.own_split() * args.split.rows + row + 8 * half;
    const double total = reduce_group(terms[half], 4, Sum{});
    if (lane() % 4 == 0) args.parts.terms[at] = total * own[half].other;
    if (!args.parts.descent) continue;
    float* to = args.parts.descent + at * Tile::kWidth + first_own_column();
    FASTCAL_UNROLL
    for (int axes = 0; axes < 2 * Steps; ++axes) {
      to[8 * axes] = descent[axes][2 * half], to[8 * axes + 1] = descent[axes][2 * half + 1];
    }
  }
}

// Calls visitor(steps) with the fewest that are compiled and hold the classes. Seven suit 100.
template <class Visitor>
auto visit_steps(int64_t dim, Visitor visitor) {
  return dim <= 1 * kStep   ? visitor(std::integral_constant<int, 1>{})
         : dim <= 2 * kStep ? visitor(std::integral_constant<int, 2>{})
         : dim <= 4 * kStep ? visitor(std::integral_constant<int, 4>{})
         : dim <= 7 * kStep ? visitor(std::integral_constant<int, 7>{})
                            : visitor(std::integral_constant<int, 8>{});
}

int64_t splits_for(const SplitRows& split) {
  const int64_t strips = split.rows / kProductRows;
  return grid_for(std::min(strips, ceil_div(kFullGrid, strips)), kMaxSplits);
}

template <class Tile>
void launch(const Launcher& launcher, void (*kernel)(FusedArgs), const FusedArgs& args) {
  launcher.launch(kernel, args.split.rows / kProductRows * args.parts.splits, args, kBlock,
                  2 * sizeof(Tile));
}

}  // namespace

int fused_width(int64_t dim) {
  return visit_steps(dim, [](auto steps) { return steps * kStep; });
}

void count_fused(const Launcher& launcher, const SplitRows& split, int pass) {
  const FusedArgs args{split, {splits_for(split), nullptr, nullptr}, pass};
  visit_steps(split.width, [&](auto steps) {
    constexpr int kSteps = decltype(steps)::value;
    launch<MedianTile<kSteps>>(launcher, fused_count_kernel<kSteps>, args);
  });
}

RowParts sum_fused(const Launcher& launcher, const SplitRows& split) {
  const int64_t splits = splits_for(split), rows = splits * split.rows;
  const RowParts parts{
      splits, launcher.allocate<double>(rows),
      split.sum.per_point ? launcher.allocate<float>(rows * split.width) : nullptr};
  visit_steps(split.width, [&](auto steps) {
    constexpr int kSteps = decltype(steps)::value;
    launch<SumTile<kSteps>>(launcher, fused_sum_kernel<kSteps>, {split, parts, 0});
  });
  return parts;
}

}  // namespace fastcal::cuda
