// The kernel behind every readout of normalised CDFs and its gradient, and how it is launched.
#include "cuda/cdf_direct.cuh"

namespace fastcal::cuda {
namespace {

constexpr int64_t kMostBlocks = 4096;  // few enough that a launch with nothing to do ends at once
constexpr int64_t kLeastBlocks = 256;  // tiles shrink to give this many
constexpr int kLabelRun = 16 * kBlock;

// Hands out 0, 1, 2 and so on to the blocks of a grid, in the order in which they ask.
class Tickets {
 public:
  FASTCAL_DEVICE explicit Tickets(unsigned long long* counter) : counter_(counter) {}

  FASTCAL_DEVICE void request() {
    if (threadIdx.x == 0) ticket_ = unsigned(atomicAdd(counter_, 1ull));
  }

  // The block must pass a barrier between two calls.
  FASTCAL_DEVICE unsigned receive() const {
    __shared__ unsigned ticket;
    if (threadIdx.x == 0) ticket = ticket_;
    __syncthreads();
    return ticket;
  }

 private:
  unsigned long long* const counter_;
  unsigned ticket_ = 0;
};

FASTCAL_DEVICE int count_ignored(const CdfProblem& problem, int64_t run) {
  const int64_t* labels = problem.labels + run * kLabelRun;
  const int count = int(at_most<int64_t>(problem.rows - run * kLabelRun, kLabelRun));
  int ignored = 0;
  FASTCAL_UNROLL_BY(8)
  for (int i = threadIdx.x; i < count; i += kBlock) ignored += labels[i] == problem.ignore_index;
  return reduce_group(ignored, kBlock, Sum{});
}

// A mean's gradient needs this before its first row. Blocks share the work on many labels, and
// wait only for runs that a running block has taken.
FASTCAL_DEVICE int64_t count_ignored(const CdfArgs& args) {
  const int64_t runs = (args.problem.rows + kLabelRun - 1) / kLabelRun;
  if (runs <= 1) return count_ignored(args.problem, 0);
  constexpr int kCountBits = 40;  // the bits above count the finished runs
  unsigned long long* counted = &args.counters->labels_counted;
  Tickets tickets(&args.counters->label_runs);
  for (unsigned run; tickets.request(), (run = tickets.receive()) < runs;) {
    const int ignored = count_ignored(args.problem, run);
    if (threadIdx.x == 0) atomicAdd(counted, (1ull << kCountBits) + ignored);
  }
  __shared__ unsigned long long seen;
  if (threadIdx.x == 0) {
    do seen = *static_cast<volatile unsigned long long*>(counted);
    while (int64_t(seen >> kCountBits) < runs);
  }
  __syncthreads();
  return seen % (1ull << kCountBits);
}

template <class T>
FASTCAL_DEVICE void write_total(const CdfArgs& args, double sum, double weight) {
  sum = reduce_group(sum, kBlock, Sum{});
  if (args.losses) {
    const bool is_wide = args.tiling.parts > 1;
    if (!is_wide && threadIdx.x == 0) args.losses[blockIdx.x] = sum;
    if (!is_last_to_arrive(&args.counters->arrivals, gridDim.x)) return;
    sum = sum_array(args.losses, is_wide ? args.problem.rows : gridDim.x);
  }
  if (threadIdx.x != 0) return;
  *static_cast<T*>(args.outputs.total) = T(sum * weight);
  *static_cast<T*>(args.outputs.weight) = T(weight);
}

template <class T, Pass Kind>
__global__ void __launch_bounds__(kBlock, sizeof(T) == 4 ? 3 : 1)
    cdf_kernel(const __grid_constant__ CdfArgs args) {
  constexpr bool kMayHaveTotal = Kind == Pass::kValues || Kind == Pass::kLossGradient;
  const CdfProblem& problem = args.problem;
  const CdfGradients& gradients = args.gradients;
  __shared__ TileMemory<T, Kind> shared;
  __shared__ double total_weight;
  T weight = 1;
  if (Kind == Pass::kLossGradient && gradients.weight) {
    if (gradients.holds_unit_gradient && *static_cast<const T*>(gradients.upstream.data) == 1) {
      return;
    }
    weight = *static_cast<const T*>(gradients.weight);
  } else if (kMayHaveTotal && args.outputs.total) {
    const int64_t ignored = args.outputs.mean && problem.labels ? count_ignored(args) : 0;
    const double share = args.outputs.mean ? 1 / double(problem.rows - ignored) : 1;
    if (threadIdx.x == 0) total_weight = share;
    weight = T(share);
  }

  RowLosses<T> losses(args, weight);
  DirectTile<T, Kind> direct(args, shared, losses);
  const Tiling& tiling = args.tiling;
  const bool is_wide = tiling.parts > 1;
  Tickets tickets(is_wide ? &args.counters->tiles : nullptr);
  if (is_wide) tickets.request();
  for (unsigned index = blockIdx.x;; index += gridDim.x) {
    if (is_wide) index = tickets.receive();
    if (index >= tiling.count) break;
    const int64_t first_row = is_wide ? index / tiling.parts : int64_t{index} * tiling.rows;
    const int part = is_wide ? index % tiling.parts : 0;
    direct.normalise(first_row, part);
    if (is_wide) tickets.request();  // Any sooner, and others might wait for a part that it holds.
    direct.finish(Tile<T>(problem, tiling, first_row, part));
  }
  if (kMayHaveTotal && args.outputs.total) {
    write_total<T>(args, losses.sum, threadIdx.x == 0 ? total_weight : 0);
  }
}

template <class T>
Tiling tiling_for(const CdfProblem& problem, const CdfGradients& gradients) {
  const int64_t classes = problem.classes, parts = ceil_div(classes, kTileSize<T>);
  if (classes > 1 << 30) throw std::length_error("fastcal: at most 2^30 classes on CUDA");
  const int64_t fitting = std::clamp<int64_t>(kTileSize<T> / classes, 1, kMostTileRows<T>);
  int group_bits = 0;
  while (fitting << (group_bits + 1) <= kBlock) ++group_bits;

  int64_t rows = fitting;
  if (problem.rows > fitting) {  // What fits in one block stays there, and needs no counters.
    const int64_t wanted = ceil_div(problem.rows, grid_for(problem.rows, kLeastBlocks));
    rows = std::min(std::max(wanted, kLeastTile / classes), fitting);
  }
  for (const Matrix& matrix :
       {problem.params[0], problem.params[1], problem.params[2], gradients.upstream}) {
    if (matrix.stride > kMostStride) rows = 1;
  }

  const int64_t count = ceil_div(problem.rows, rows) * parts;
  if (count > INT32_MAX) throw std::length_error("fastcal: too many rows for one CUDA launch");
  return {unsigned(count), int(rows), int(parts), group_bits,
          parts > 1 ? 0 : unsigned(ceil_div(1 << kRowShift, classes))};
}

template <class T, Pass Kind>
void launch(const Launcher& launcher, CdfArgs args) {
  const Tiling tiling = args.tiling = tiling_for<T>(args.problem, args.gradients);
  const int64_t blocks = grid_for(tiling.count, kMostBlocks);
  const bool is_wide = tiling.parts > 1, joins_total = args.outputs.total && tiling.count > 1;
  if (is_wide || joins_total) {
    const int64_t bytes = sizeof(Counters) + is_wide * sizeof(PartSummary<T>) * tiling.count;
    args.counters =
        reinterpret_cast<Counters*>(launcher.zero(launcher.allocate<char>(bytes), bytes));
    args.published = args.counters + 1;
  }
  if (joins_total) args.losses = launcher.allocate<double>(is_wide ? args.problem.rows : blocks);
  launcher.launch(cdf_kernel<T, Kind>, blocks, args);
}

template <Pass Kind>
void run(const Context& context, const CdfProblem& problem, const CdfOutputs& outputs,
         const CdfGradients& gradients) {
  Launcher::queue(context, [&](const Launcher& launcher) {
    const CdfArgs args{problem, outputs, gradients, {}, nullptr, nullptr, nullptr};
    problem.is_double() ? launch<double, Kind>(launcher, args)
                        : launch<float, Kind>(launcher, args);
  });
}

}  // namespace

void cdf_forward(const Context& context, const CdfProblem& problem, const CdfOutputs& outputs) {
  const bool is_of_logs = problem.readout == Readout::kLogProbs;
  (is_of_logs ? run<Pass::kLogs> : run<Pass::kValues>)(context, problem, outputs, {});
}

void cdf_backward(const Context& context, const CdfProblem& problem,
                  const CdfGradients& gradients) {
  const bool is_loss = problem.readout == Readout::kNll || problem.readout == Readout::kPenalty;
  (is_loss ? run<Pass::kLossGradient> : run<Pass::kClassGradient>)(context, problem, {}, gradients);
}

void cdf_nll_with_gradient(const Context& context, const CdfProblem& problem,
                           const CdfOutputs& outputs, const CdfGradients& gradients) {
  run<Pass::kLossGradient>(context, problem, outputs, gradients);
}

}  // namespace fastcal::cuda
