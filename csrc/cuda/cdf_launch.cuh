// Chooses the kernel and the layout for a CDF problem.
#pragma once

#include <type_traits>
#include <vector>

#include "cuda/cdf_row.cuh"
#include "math/families.h"

namespace fastcal::cuda {

inline bool is_loss(Readout readout) {
  return readout == Readout::kNll || readout == Readout::kPenalty;
}

// `matrices` are the [rows, classes] arrays that the kernel touches beside the parameters.
inline RowLayout layout_for(const CdfProblem& problem, std::vector<Matrix> matrices) {
  if (problem.classes > 1 << 30) throw std::length_error("fastcal: at most 2^30 classes on CUDA");
  RowLayout layout{0, problem.classes % kPerThread == 0};
  while (layout.group() < kBlock && layout.group() * kPerThread < problem.classes) {
    ++layout.group_bits;
  }
  matrices.insert(matrices.end(), problem.params, problem.params + kMaxParams);
  for (const Matrix& matrix : matrices) {
    layout.packed &=
        reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0 && matrix.stride % kPerThread == 0;
  }
  return layout;
}

inline int64_t row_blocks(const CdfProblem& problem, RowLayout layout, int64_t most = 1 << 20) {
  return grid_for(ceil_div(problem.rows, layout.rows_per_block()), most);
}

template <Readout Value>
using ReadoutTag = std::integral_constant<Readout, Value>;

// Calls visitor(Family{}, T{}, ReadoutTag{}).
template <class Visitor>
void visit_problem(const CdfProblem& problem, Visitor visitor) {
  bool is_ald = false;
  Families::visit(problem.family,
                  [&](auto family) { is_ald = std::is_same_v<decltype(family), Ald>; });
  const auto with_readout = [&](auto readout) {
    if (problem.is_double) return visitor(AnyFamily{}, 0.0, readout);
    is_ald ? visitor(Ald{}, 0.0f, readout) : visitor(AnyFamily{}, 0.0f, readout);
  };
  switch (problem.readout) {
    case Readout::kProbs:
      return with_readout(ReadoutTag<Readout::kProbs>{});
    case Readout::kLogProbs:
      return with_readout(ReadoutTag<Readout::kLogProbs>{});
    case Readout::kNll:
      return with_readout(ReadoutTag<Readout::kNll>{});
    case Readout::kPenalty:
      return with_readout(ReadoutTag<Readout::kPenalty>{});
  }
}

}  // namespace fastcal::cuda
