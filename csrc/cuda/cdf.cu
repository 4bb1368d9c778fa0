// The kernel behind every readout of normalised CDFs and its gradient, and how it is launched.
#include "cuda/cdf_direct.cuh"

namespace fastcal::cuda {
namespace {

constexpr int64_t kMostBlocks = 4096;  // few enough that a launch with nothing to do ends at once
constexpr int64_t kLeastBlocks = 256;  // tiles shrink to give this many
constexpr int kLabelRun = 16 * kBlock;

// Gives 0, 1, 2 and so on, in the order in which threads ask. Unlike atomicAdd, which the compiler
// shares among a warp, this does not wait for the answer until it is used.
FASTCAL_DEVICE unsigned take_ticket(unsigned* counter) { return atomicInc(counter, ~0u); }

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
  for (;;) {
    __shared__ unsigned run;
    if (threadIdx.x == 0) run = take_ticket(&args.counters->label_runs);
    __syncthreads();  // all see the ticket; the count's own barriers come before the next
    if (run >= runs) break;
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

// Before sm_80, shared memory has no room for a third.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
template <class T>
constexpr int kResidentBlocks = sizeof(T) == 4 ? 3 : 2;
#else
template <class T>
constexpr int kResidentBlocks = sizeof(T) == 4 ? 2 : 1;
#endif

template <class T, Pass Kind>
__global__ void __launch_bounds__(kBlock, kResidentBlocks<T>) cdf_kernel(const CdfArgs args) {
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

  // Blocks take narrow tiles in turn, which fixes the order of a total, and wide ones by ticket.
  const Tiling& tiling = args.tiling;
  const bool is_wide = tiling.parts > 1;
  __shared__ unsigned index;
  __shared__ typename RowLosses<T>::Memory loss_memory;
  if (threadIdx.x == 0) index = is_wide ? take_ticket(&args.counters->tiles) : blockIdx.x;
  RowLosses<T> losses(args, loss_memory, weight);
  __syncthreads();  // the index and the weight are there
  DirectTile<T, Kind> direct(args, shared, losses);
  while (index < tiling.count) {
    unsigned next = index;
    const int64_t first_row = is_wide ? next / tiling.parts : int64_t{next} * tiling.rows;
    const int part = is_wide ? next % tiling.parts : 0;
    direct.normalise(first_row, part);
    // Any sooner, and other blocks might wait for the part that this ticket stands for.
    if (threadIdx.x == 0) next = is_wide ? take_ticket(&args.counters->tiles) : next + gridDim.x;
    const Tile<T> tile(problem, tiling, first_row, part);
    direct.write(tile);
    if (threadIdx.x == 0) index = next;
    direct.finish(tile);
  }
  if (kMayHaveTotal && args.outputs.total) {
    write_total<T>(args, losses.own_sum(), total_weight);
  }
}

bool is_loss(Readout readout) { return readout == Readout::kNll || readout == Readout::kPenalty; }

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
  bool has_gaps = false;
  const Matrix upstream = is_loss(problem.readout) ? Matrix{} : gradients.upstream;
  for (const Matrix& matrix :
       {problem.params[0], problem.params[1], problem.params[2], upstream, gradients.params[0]}) {
    has_gaps |= matrix.data && matrix.stride != classes;
    if (matrix.stride > kMostStride) rows = 1;
  }

  const int64_t count = ceil_div(problem.rows, rows) * parts;
  if (count > INT32_MAX) throw std::length_error("fastcal: too many rows for one CUDA launch");
  return {unsigned(count),
          int(rows),
          int(parts),
          group_bits,
          parts > 1 ? 0 : unsigned(ceil_div(1 << kRowShift, classes)),
          rows == 1 || !has_gaps};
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
  (is_loss(problem.readout) ? run<Pass::kLossGradient>
                            : run<Pass::kClassGradient>)(context, problem, {}, gradients);
}

void cdf_nll_with_gradient(const Context& context, const CdfProblem& problem,
                           const CdfOutputs& outputs, const CdfGradients& gradients) {
  run<Pass::kLossGradient>(context, problem, outputs, gradients);
}

}  // namespace fastcal::cuda
