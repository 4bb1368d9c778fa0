// Gradients of the four readouts: a weight per class, the derivative by that class's log CDF,
// times its slopes.
#include "cuda/cdf_launch.cuh"

namespace fastcal::cuda {
namespace {

struct BackwardArgs {
  CdfProblem problem;
  CdfGradients gradients;
  RowLayout layout;
};

template <class T, class Row, class Place, class Entries, class Weight>
FASTCAL_DEVICE void write_gradients(const CdfGradients& gradients, const Row& row, Place slots,
                                    const Entries& entries, Weight weight) {
  slots.template write<T, Row::kParams>(gradients.params, row.index, [&](int k, int slot) {
    return weighted_slope(weight(slot), entries[slot].slope[k]);
  });
}

template <class T, bool Logs, class Row>
FASTCAL_DEVICE void backward_from_classes(const CdfGradients& gradients, Row& row) {
  T sum = 0;
  row.for_each([&](auto slots, const auto& entries) {
    FASTCAL_UNROLL
    for (int slot = 0; slot < slots.kWidth; ++slot) {
      sum += Logs ? entries[slot].upstream : entries[slot].upstream * entries[slot].prob;
    }
  });
  sum = reduce_group(sum, row.group, Sum{});
  row.for_each([&](auto slots, const auto& entries) {
    write_gradients<T>(gradients, row, slots, entries, [&](int slot) {
      const T given = entries[slot].upstream, prob = entries[slot].prob;
      return Logs ? given - prob * sum : prob * (given - sum);
    });
  });
}

template <class T, class Row>
FASTCAL_DEVICE int first_class_with(Row& row, T prob, int none) {
  int first = none;
  row.for_each([&](auto slots, const auto& entries) {
    FASTCAL_UNROLL
    for (int slot = 0; slot < slots.kWidth; ++slot) {
      if (entries[slot].prob == prob) first = at_most(first, slots.column(slot));
    }
  });
  return reduce_group(first, row.group, Min{});
}

// Both losses depend on one class's probability, so their weights are a multiple of p - e_class.
template <class T, Readout Kind, class Row>
FASTCAL_DEVICE void backward_from_loss(const CdfProblem& problem, const CdfGradients& gradients,
                                       Row& row) {
  T top = 0;
  int64_t chosen = 0;
  if constexpr (Kind == Readout::kPenalty) {
    top = confidence<T>(row);
    chosen = first_class_with(row, top, int(problem.classes));
  }
  if (!row.active) return;
  T multiple =
      static_cast<const T*>(gradients.upstream.data)[row.index * gradients.upstream.stride];
  if (gradients.weight) multiple *= *static_cast<const T*>(gradients.weight);
  bool ignored = false;
  if constexpr (Kind == Readout::kPenalty) {
    multiple *= -sign(top - anchor_of<T>(problem, row.index));
    if (gradients.anchors && row.lane == 0)
      static_cast<T*>(gradients.anchors)[row.index] = multiple;
    multiple *= top;
  } else {
    chosen = row.label;
    ignored = chosen == problem.ignore_index;
    if (!is_class(chosen, problem.classes)) multiple = T(kNan);
  }
  row.for_each([&](auto slots, const auto& entries) {
    write_gradients<T>(gradients, row, slots, entries, [&](int slot) {
      return ignored ? T(0) : multiple * (entries[slot].prob - T(slots.column(slot) == chosen));
    });
  });
}

template <class Family, class T, Readout Kind>
__global__ void __launch_bounds__(kBlock, (kResidentBlocks<Family, T, 3>))
    backward_kernel(const BackwardArgs args) {
  constexpr bool kIsLoss = Kind == Readout::kNll || Kind == Readout::kPenalty;
  const Matrix by_class = kIsLoss ? Matrix{} : args.gradients.upstream;
  for_each_row<Family, T>(args.problem, by_class, args.layout, [&](auto& row) {
    if constexpr (kIsLoss) {
      backward_from_loss<T, Kind>(args.problem, args.gradients, row);
    } else {
      backward_from_classes<T, Kind == Readout::kLogProbs>(args.gradients, row);
    }
  });
}

}  // namespace

void cdf_backward(const Context& context, const CdfProblem& problem,
                  const CdfGradients& gradients) {
  Launcher::queue(context, [&](const Launcher& launcher) {
    std::vector<Matrix> matrices(gradients.params, gradients.params + kMaxParams);
    if (!is_loss(problem.readout)) matrices.push_back(gradients.upstream);
    const BackwardArgs args{problem, gradients, layout_for(problem, matrices)};
    visit_problem(problem, [&](auto family, auto zero, auto readout) {
      launcher.launch(backward_kernel<decltype(family), decltype(zero), decltype(readout)::value>,
                      row_blocks(problem, args.layout), args);
    });
  });
}

}  // namespace fastcal::cuda
