// The exact median distance on a line, five bits at a time.
//
// In each pass, lane d of a warp counts the pairs no farther apart than the largest number whose
// next digit is d. The end of a sorted point's reach only moves forward, so a count is one sweep.
#include "cuda/line.cuh"
#include "cuda/radix_select.cuh"

namespace fastcal::cuda {
namespace {

constexpr int kDigitBits = 5, kPasses = 13, kWarps = kBlock / kWarp;
constexpr int kLeastStretch = 8;  // points for a warp
// The first digit has only three bits, which leaves this lane free to count the ties.
constexpr int kLaneOfTies = kWarp - 1;

struct SweepArgs {
  SortedLines lines;
  Count* counts;  // [batch][kPasses][kWarp], zeros at first
  int64_t blocks_per_set;
  int pass;
  double* medians;
};

FASTCAL_DEVICE int bits_below(int pass) { return (kPasses - 1 - pass) * kDigitBits; }

// The median's bits that the first `passes` have settled. The whole warp must call it.
FASTCAL_DEVICE uint64_t prefix_after(const Count* counts, int passes, int64_t size) {
  const Count pairs = Count(size) * Count(size - 1) / 2, ties = passes ? counts[kLaneOfTies] : 0;
  if (pairs == ties) return 0;
  const Count rank = ties + (pairs - ties - 1) / 2;
  uint64_t prefix = 0;
  for (int pass = 0; pass < passes; ++pass) {
    const bool reaches = counts[pass * kWarp + threadIdx.x % kWarp] > rank;
    prefix |= uint64_t(__ffs(__ballot_sync(kWholeWarp, reaches)) - 1) << bits_below(pass);
  }
  return prefix;
}

// The pairs within `limit` whose first point is one from `begin` to `end`.
FASTCAL_DEVICE Count pairs_within(Line line, int64_t begin, int64_t end, double limit) {
  Count pairs = 0;
  for (int64_t i = begin, beyond = begin; i < end; ++i) {
    const double here = line.points[i];
    const auto is_within = [&](int64_t j) { return line.points[j] - here <= limit; };
    // Doubling steps find a near end quickly, and a far one in logarithmic time.
    int64_t step = 1;
    for (; beyond + step <= line.size && is_within(beyond + step - 1); step *= 2) beyond += step;
    beyond = partition_point(beyond, at_most(beyond + step - 1, line.size), is_within);
    pairs += beyond - i - 1;
  }
  return pairs;
}

__global__ void __launch_bounds__(kBlock) sweep_kernel(const SweepArgs args) {
  __shared__ Count by_warp[kWarps][kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int64_t set = blockIdx.x / args.blocks_per_set;
  const Line line = args.lines.select(set);
  Count* counts = args.counts + set * kPasses * kWarp;
  const uint64_t prefix = prefix_after(counts, args.pass, line.size);
  const uint64_t digits = args.pass == 0 ? at_most(lane + 1, 8) : lane + 1;
  const uint64_t largest = prefix + (digits << bits_below(args.pass)) - 1;
  const double limit = args.pass == 0 && lane == kLaneOfTies
                           ? 0
                           : bit_cast<double>(at_most(largest, bit_cast<uint64_t>(kInfinity)));
  const int64_t stretch = line.size / (args.blocks_per_set * kWarps) + 1;
  const int64_t begin = (blockIdx.x % args.blocks_per_set * kWarps + warp) * stretch;
  by_warp[warp][lane] = pairs_within(line, begin, at_most(begin + stretch, line.size), limit);
  __syncthreads();  // every warp has written
  if (warp > 0) return;
  Count pairs = 0;
  for (int other = 0; other < kWarps; ++other) pairs += by_warp[other][lane];
  atomicAdd(counts + args.pass * kWarp + lane, pairs);
}

// A warp for each set.
__global__ void __launch_bounds__(kWarp) line_median_kernel(const SweepArgs args) {
  const int64_t set = blockIdx.x, size = args.lines.select(set).size;
  const uint64_t bits = prefix_after(args.counts + set * kPasses * kWarp, kPasses, size);
  const bool is_valid = !args.lines.all_count || size == args.lines.count;
  if (threadIdx.x == 0) args.medians[set] = !is_valid ? kNan : bits ? bit_cast<double>(bits) : 1;
}

}  // namespace

void line_medians(const Launcher& launcher, const SortedLines& lines, double* medians) {
  const Launcher::Scratch scratch(launcher);
  const int64_t size = lines.batch * kPasses * kWarp;
  const int64_t per_set =
      grid_for(lines.count / (kWarps * kLeastStretch), ceil_div(kFullGrid, lines.batch));
  SweepArgs args{lines, launcher.zero(launcher.allocate<Count>(size), size), per_set, 0, medians};
  for (; args.pass < kPasses; ++args.pass)
    launcher.launch(sweep_kernel, lines.batch * per_set, args);
  launcher.launch(line_median_kernel, lines.batch, args, kWarp);
}

}  // namespace fastcal::cuda
