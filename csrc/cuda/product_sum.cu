// Splits the rows, decides on the device whether products are exact enough, and gathers the result.
#include "cuda/product_sum.cuh"

namespace fastcal::cuda {
namespace {

// With fewer classes differences are as quick. With more, the low parts' own sum loses digits.
constexpr int64_t kLeastDim = 8, kMaxDim = 8192;
constexpr int64_t kMaxRows = 1 << 30;  // Kernels count them in 32 bits.
constexpr int kWarps = kBlock / kWarp;

// Any centre is right, and one near the mean keeps the norms short. A warp for each axis.
__global__ void __launch_bounds__(kBlock) centre_kernel(const SplitRows split) {
  constexpr int kSample = 4 * kWarp;
  const Points<float>& points = split.sum.points;
  for_each_index(points.dim * kWarp, [&](int64_t i) {
    double sum = 0;
    int rows = 0;
    for (int64_t k = i % kWarp; k < kSample; k += kWarp) {
      const int64_t row = k * points.count / kSample;
      sum += points.at(row, i / kWarp);
      rows += points.counts(row);
    }
    sum = reduce_group(sum, kWarp, Sum{});
    rows = reduce_group(rows, kWarp, Sum{});
    if (i % kWarp == 0) split.centre[i / kWarp] = float(sum / at_least(rows, 1));
  });
}

FASTCAL_DEVICE double centred(const SplitRows& split, int64_t row, int axis) {
  const Points<float>& points = split.sum.points;
  return points.counts(row) && axis < points.dim ? double{points.at(row, axis)} - split.centre[axis]
                                                 : 0;
}

// The whole warp must call it.
template <class Value>
FASTCAL_DEVICE float norm_of(int width, Value value) {
  double square = 0;
  for (int axis = threadIdx.x % kWarp; axis < width; axis += kWarp)
    square += value(axis) * value(axis);
  return float(sqrt(reduce_group(square, kWarp, Sum{})));
}

FASTCAL_DEVICE float residual_norm(const SplitRows& split, int64_t row) {
  return norm_of(split.width, [&](int axis) { return double{split.sum.residuals.at(row, axis)}; });
}

// A warp for each row.
__global__ void __launch_bounds__(kBlock) norm_kernel(const SplitRows split) {
  float norm = 0, residual = 0;
  for_each_index(split.rows * kWarp, [&](int64_t i) {
    const int64_t row = i / kWarp;
    norm = fmaxf(norm, norm_of(split.width, [&](int axis) { return centred(split, row, axis); }));
    residual = fmaxf(residual, residual_norm(split, row));
  });
  norm = reduce_group(norm, kBlock, Max{});
  residual = reduce_group(residual, kBlock, Max{});
  if (threadIdx.x != 0) return;
  atomicMax(&split.state->largest_norm, bit_cast<unsigned>(norm));
  atomicMax(&split.state->largest_residual, bit_cast<unsigned>(residual));
}

// Writes one coordinate's planes, and returns the number that they hold.
FASTCAL_DEVICE double write_planes(const SplitRows& split, double value, Float16* to) {
  const Float16 high = high_part(value), low = low_part(value);
  if (split.planes == 4) {
    to[0] = narrow<Float16>(value);
    to[3 * split.width] = high;
    to += split.width;
  }
  to[0] = low;
  to[split.width] = high;
  return double{widen(high)} + widen(low);
}

// The whole warp must call it.
FASTCAL_DEVICE Peak peak_of(const SplitRows& split, int64_t row, double scale) {
  const auto larger = [](Peak a, Peak b) {
    const float excess = magnitude(a.value) - magnitude(b.value);
    return excess > 0 || (excess == 0 && a.axis < b.axis) ? a : b;
  };
  Peak peak{0, 0};
  for (int axis = threadIdx.x % kWarp; axis < split.width; axis += kWarp) {
    peak = larger(peak, Peak{float(split.sum.residuals.at(row, axis) * scale), axis});
  }
  return reduce_group(peak, kWarp, larger);
}

// Equal rows have equal sums of these. Two others do so too rarely to move a median.
FASTCAL_DEVICE unsigned hash_of(float coordinate, int axis) {
  uint64_t bits = uint64_t(axis) << 32 | bit_cast<unsigned>(coordinate + 0.0f);
  for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 29) * 0x9e3779b97f4a7c15;
  return unsigned(bits >> 32);
}

// A warp for each row.
__global__ void __launch_bounds__(kBlock) split_kernel(const SplitRows split) {
  ProductState& state = *split.state;
  const double scale = state.scale();
  const double least_scale = ProductState::scale_for(bit_cast<float>(state.largest_residual));
  Count squares = 0, rows = 0;
  for_each_index(split.rows * kWarp, [&](int64_t i) {
    const int64_t row = i / kWarp;
    const float norm = residual_norm(split, row);
    const double own_scale = ProductState::scale_for(norm);
    Float16* to = split.values + row * split.row_size();
    const Peak peak = split.peaks ? peak_of(split, row, own_scale) : Peak{0, -1};
    double square = 0;
    unsigned hash = 0;
    for (int axis = i % kWarp; axis < split.width; axis += kWarp) {
      const double held = write_planes(split, centred(split, row, axis) * scale, to + axis);
      const double residual = axis == peak.axis ? 0 : split.sum.residuals.at(row, axis) * own_scale;
      write_planes(split, residual, to + split.row_size() / 2 + axis);
      if (split.peaks) split.tails[axis * split.rows + row] = float(residual);
      square += held * held;
      hash += hash_of(split.sum.points.at(row, axis), axis);
    }
    square = reduce_group(square, kWarp, Sum{});
    hash = reduce_group(hash, kWarp, Sum{});
    if (i % kWarp != 0) return;
    const bool counts = split.sum.points.counts(row);
    const float minus_half_square = float(counts ? square / -2 : -kInfinity);
    if (split.peaks) split.peaks[row] = peak;
    split.median_tags[row] = {minus_half_square, hash};
    split.sum_tags[row] = {minus_half_square, norm > 0 ? float(least_scale / own_scale) : 0};
    squares += Count(square);
    rows += counts;
  });
  squares = reduce_group(squares, kBlock, Sum{});
  rows = reduce_group(rows, kBlock, Sum{});
  if (threadIdx.x != 0) return;
  atomicAdd(&state.squared_norms, squares);
  atomicAdd(&state.rows, rows);
}

struct PlanArgs {
  SplitRows split;
  double* median;  // or null
  int pass;        // of the median, which has just been counted
};

// Returns whether the plan is as exact as differences.
FASTCAL_DEVICE bool make_plan(const SplitRows& split, double bandwidth) {
  constexpr double kLargestWeight = 0x1p15, kLargestResidualDot = 0x1p24;
  ProductState& state = *split.state;
  const double scale = state.scale(), square = bandwidth * scale * bandwidth * scale;
  const double residual_unit = 1 / ProductState::scale_for(bit_cast<float>(state.largest_residual));
  const double pull = residual_unit * scale / square;
  const double largest_weight = at_least(kLargestResidualDot * pull, 1.0);
  const double unit = largest_weight / kLargestWeight;
  state.plan = {float(at_least(1 / (kLn2 * square), 1e-30)),
                float(at_most(kLargestDot * square, 1e30)),
                float(1 / unit),
                float(-pull / unit),
                residual_unit * unit,
                residual_unit * residual_unit,
                1 / bandwidth / bandwidth};
  // Panels take the pairs with a large dot by differences. A short mean norm keeps those few.
  const double longest = split.planes == 4 ? kLargestSquaredNorm : kLargestDot;
  return is_bandwidth(bandwidth) && state.largest_norm > 0 &&
         state.largest_square() <= longest * square &&
         state.squared_norms <= 2 * square * state.rows && largest_weight <= kLargestWeight;
}

__global__ void __launch_bounds__(kBlock) plan_kernel(const PlanArgs args) {
  constexpr int kRun = kKeyBins / kBlock;
  __shared__ Selection<unsigned> median;
  ProductState& state = *args.split.state;
  if (args.median) {
    Count run[kRun];
    FASTCAL_UNROLL
    for (int i = 0; i < kRun; ++i)
      run[i] = atomicExch(state.bins + threadIdx.x * kRun + i, Count{0});
    if (threadIdx.x == 0) median = state.median;
    __syncthreads();  // the selection is there
    choose_digit(run, args.pass == 0, KeyCounter::shift_of(args.pass), median);
  }
  if (threadIdx.x != 0) return;
  if (args.median) {
    state.median = median;
    if (args.pass == 0) return;
    const unsigned middle = median.prefix + (1 << kKeyBitsLeftOut) / 2;
    const double square = -2.0 * bit_cast<float>(bit_cast<unsigned>(state.key_origin()) + middle);
    *args.median = sqrt(square) / state.scale();
  }
  *args.split.is_done = make_plan(args.split, args.split.sum.bandwidths.of(0));
}

struct GatherArgs {
  SplitRows split;
  RowParts parts;
};

__global__ void __launch_bounds__(kBlock) gather_rows_kernel(const GatherArgs args) {
  const SplitRows& split = args.split;
  const RowParts& parts = args.parts;
  if (!*split.is_done) return;
  const ProductPlan plan = split.state->plan;
  if (blockIdx.x == 0) {
    const double terms = sum_array(parts.terms, parts.splits * split.rows);
    if (threadIdx.x == 0) *split.sum.totals = {terms * plan.term_unit, 0};
  }
  if (!parts.descent) return;
  const int64_t dim = split.sum.points.dim;
  for_each_index(split.sum.points.count * dim, [&](int64_t i) {
    const int64_t row = i / dim, axis = i - row * dim;
    double terms = 0, descent = 0;
    for (int64_t at = row; at < parts.splits * split.rows; at += split.rows) {
      terms += parts.terms[at];
      descent += parts.descent[at * split.width + axis];
    }
    split.sum.per_point[i] = descent * plan.gradient_unit + terms * plan.term_unit *
                                                                plan.inverse_square *
                                                                centred(split, row, int(axis));
  });
}

}  // namespace

bool may_use_products(const Launcher& launcher, const PairSum<float>& sum) {
  const Points<float>& points = sum.points;
  return sum.kernel == Kernel::kRbf && points.batch == 1 && points.count > launcher.few_rows() &&
         points.count <= kMaxRows && points.dim >= kLeastDim && points.dim <= kMaxDim &&
         launcher.allows_tensor_cores() &&
         launcher.architecture_of(plan_kernel) >= kTensorCoreArchitecture;
}

void sum_by_products(const Launcher& launcher, const PairSum<float>& sum, double* median,
                     bool* is_done) {
  const Launcher::Scratch scratch(launcher);
  const int64_t dim = sum.points.dim,
                rows = ceil_div(sum.points.count, kProductRows) * kProductRows;
  const bool is_fused = dim <= kMaxFusedDim;
  const int width = is_fused ? fused_width(dim) : int(ceil_div(dim, 64) * 64),
            planes = is_fused ? 2 : 4;
  const SplitRows split{sum,
                        rows,
                        width,
                        planes,
                        launcher.allocate<Float16>(rows * 2 * planes * width),
                        launcher.allocate<MedianTag>(rows),
                        launcher.allocate<SumTag>(rows),
                        launcher.allocate<float>(dim),
                        launcher.zero(launcher.allocate<ProductState>(1)),
                        is_done,
                        is_fused ? nullptr : launcher.allocate<Peak>(rows),
                        is_fused ? nullptr : launcher.allocate<float>(width * rows)};
  launcher.launch(centre_kernel, grid_for_indices(dim * kWarp), split);
  launcher.launch(norm_kernel, grid_for(rows / kWarps, kFullGrid), split);
  launcher.launch(split_kernel, grid_for(rows / kWarps, kFullGrid), split);
  for (int pass = median ? 0 : 1; pass < 2; ++pass) {
    if (median) (is_fused ? count_fused : count_in_panels)(launcher, split, pass);
    launcher.launch(plan_kernel, 1, PlanArgs{split, median, pass});
  }
  const RowParts parts = (is_fused ? sum_fused : sum_in_panels)(launcher, split);
  launcher.launch(gather_rows_kernel, grid_for_indices(parts.descent ? sum.points.count * dim : 1),
                  GatherArgs{split, parts});
}

}  // namespace fastcal::cuda
