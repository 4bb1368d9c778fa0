// The four readouts of a normalised row.
#include "cuda/cdf_launch.cuh"

namespace fastcal::cuda {
namespace {

constexpr int64_t kMaxLossBlocks = 4096;
// One block takes this many blocks' rows in less time than a second launch would add them up.
constexpr int64_t kMaxTurnsAlone = 4;

struct ForwardArgs {
  CdfProblem problem;
  CdfOutputs outputs;
  RowLayout layout;
  int64_t blocks;
  double* partials;  // [2][blocks]: the sum of losses and the rows counted; null for one block
};

// Each row's loss is recorded by exactly one thread.
template <class T>
struct LossRecorder {
  T* values;
  double sum = 0;
  int count = 0;

  FASTCAL_DEVICE void record(int64_t row, T loss, bool counts = true) {
    if (values) values[row] = loss;
    sum += loss;
    count += counts;
  }
};

template <class T, class Row>
FASTCAL_DEVICE void record_nll(const CdfProblem& problem, Row& row, LossRecorder<T>& losses) {
  if (!row.active) return;
  const int64_t label = row.label;
  const bool ignored = label == problem.ignore_index;
  if (ignored || !is_class(label, problem.classes)) {
    if (row.lane == 0) losses.record(row.index, ignored ? T(0) : T(kNan), !ignored);
    return;
  }
  bool found = false;
  T prob = 0, mantissa = 0, exponent = 0;
  row.for_each([&](auto slots, const auto& entries) {
    FASTCAL_UNROLL
    for (int slot = 0; slot < slots.kWidth; ++slot) {
      const bool hit = slots.column(slot) == label;
      found |= hit;
      prob = hit ? entries[slot].prob : prob;
      mantissa = hit ? entries[slot].mantissa : mantissa;
      exponent = hit ? entries[slot].exponent : exponent;
    }
  });
  if (found) losses.record(row.index, T(0) - log_probability(prob, mantissa, exponent, row.sum));
}

template <class T>
FASTCAL_DEVICE void store_total(const CdfOutputs& outputs, double sum, double count) {
  const double weight = outputs.mean ? 1 / count : 1;
  *static_cast<T*>(outputs.total) = T(sum * weight);
  *static_cast<T*>(outputs.weight) = T(weight);
}

template <class Family, class T, Readout Kind>
__global__ void __launch_bounds__(kBlock, (kResidentBlocks<Family, T, 3>))
    forward_kernel(const ForwardArgs args) {
  const CdfProblem& problem = args.problem;
  LossRecorder<T> losses{static_cast<T*>(args.outputs.values)};
  for_each_row<Family, T>(problem, Matrix{}, args.layout, [&](auto& row) {
    if constexpr (Kind == Readout::kNll) {
      record_nll(problem, row, losses);
    } else if constexpr (Kind == Readout::kPenalty) {
      const T top = confidence<T>(row);
      if (row.active && row.lane == 0) {
        losses.record(row.index, magnitude(top - anchor_of<T>(problem, row.index)));
      }
    } else {
      const Matrix result{args.outputs.values, problem.classes};
      row.for_each([&](auto slots, const auto& entries) {
        slots.template write<T, 1>(&result, row.index, [&](int, int slot) {
          const auto& entry = entries[slot];
          if (Kind == Readout::kProbs || !slots.filled(slot)) return entry.prob;
          return log_probability(entry.prob, entry.mantissa, entry.exponent, row.sum);
        });
      });
    }
  });
  if constexpr (Kind == Readout::kNll || Kind == Readout::kPenalty) {
    if (!args.outputs.total) return;
    const double sum = reduce_group(losses.sum, kBlock, Sum{});
    const double count = reduce_group(double(losses.count), kBlock, Sum{});
    if (threadIdx.x != 0) return;
    if (!args.partials) return store_total<T>(args.outputs, sum, count);
    args.partials[blockIdx.x] = sum;
    args.partials[args.blocks + blockIdx.x] = count;
  }
}

template <class T>
__global__ void __launch_bounds__(kBlock) total_kernel(const ForwardArgs args) {
  const double sum = sum_array(args.partials, args.blocks);
  const double count = sum_array(args.partials + args.blocks, args.blocks);
  if (threadIdx.x == 0) store_total<T>(args.outputs, sum, count);
}

}  // namespace

void cdf_forward(const Context& context, const CdfProblem& problem, const CdfOutputs& outputs) {
  Launcher::queue(context, [&](const Launcher& launcher) {
    std::vector<Matrix> matrices;
    if (!is_loss(problem.readout)) matrices.push_back({outputs.values, problem.classes});
    ForwardArgs args{problem, outputs, layout_for(problem, matrices), 0, nullptr};
    args.blocks = row_blocks(problem, args.layout);
    if (outputs.total) {
      const bool alone = problem.rows <= kMaxTurnsAlone * args.layout.rows_per_block();
      args.blocks = alone ? 1 : std::min(args.blocks, kMaxLossBlocks);
      if (!alone) args.partials = launcher.allocate<double>(2 * args.blocks);
    }
    visit_problem(problem, [&](auto family, auto zero, auto readout) {
      using T = decltype(zero);
      launcher.launch(forward_kernel<decltype(family), T, decltype(readout)::value>, args.blocks,
                      args);
      if (args.partials) launcher.launch(total_kernel<T>, 1, args);
    });
  });
}

}  // namespace fastcal::cuda
