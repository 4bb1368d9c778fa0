// The gradient of the row pass by the logits, from one more read of them.
#include "cuda/score_rows.cuh"
#include "math/row_fields.h"

namespace fastcal::cuda {
namespace {

struct GradientArgs {
  Rows rows;
  RowGradients gradients;
  int group;
};

template <class Stored>
__global__ void __launch_bounds__(kBlock) row_gradient_kernel(const GradientArgs args) {
  using T = ComputeType<Stored, Reading::kLogits>;
  constexpr int kInFlight = 8;
  const Rows& rows = args.rows;
  const ScoreView& target = args.gradients.logits;
  const int classes = int(target.classes), group = args.group;
  for_each_score_row(rows.count, group, [&](int64_t i, int lane, bool exists) {
    if (!exists) return;
    const Stored* from = static_cast<const Stored*>(rows.scores.data) + offset_of(rows, i);
    Stored* to = static_cast<Stored*>(target.data) + offset_of(target, i);
    const RowGradient g = RowGradient::of<T>(rows, args.gradients, i);
    const Tempering<Reading::kLogits, T> tempering(T(g.maximum), T(rows.inverse_temperature));
    for (int first = lane; first < classes; first += kInFlight * group) {
      T logits[kInFlight];
      FASTCAL_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        const int c = first + k * group;
        logits[k] = c < classes && !g.is_ignored ? widen(from[c * rows.scores.class_stride]) : 0;
      }
      FASTCAL_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        const int c = first + k * group;
        T value = logit_gradient(tempering(logits[k]), T(g.constant), T(g.by_gap), T(g.by_term));
        value = c == int(g.label) ? T(g.at_label) : c == int(g.top) ? T(g.at_top) : value;
        if (c < classes) to[c * target.class_stride] = narrow<Stored>(g.is_ignored ? 0 : value);
      }
    }
  });
}

}  // namespace

void row_gradient(const Context& context, const Rows& rows, const RowGradients& gradients) {
  Launcher::queue(context, [&](const Launcher& launcher) {
    if (rows.count == 0) return;
    const int group = threads_per_row(rows.scores, 32);
    visit_dtype(rows.scores.dtype, [&](auto stored) {
      launcher.launch(row_gradient_kernel<decltype(stored)>, blocks_for_rows(rows.count, group),
                      GradientArgs{rows, gradients, group});
    });
  });
}

}  // namespace fastcal::cuda
