// The ladder of temperatures: see math/ladder.h.
//
// A block takes one chain down one split of the rows, so that a thread's sums fit in registers. The
// four blocks of a split are neighbours, and share its scores through the cache.
#include "cuda/score_rows.cuh"
#include "math/ladder.h"

namespace fastcal::cuda {
namespace {

struct LadderArgs {
  LadderProblem problem;
  int group;
};

template <class T>
struct Chain {
  RungSums<T> rungs[kChainLength];
};

// Of one thread's share of row i.
template <Reading R, class T, class Stored>
FASTCAL_DEVICE Chain<T> climb_share(const LadderArgs& args, int64_t i, int lane, T rate) {
  constexpr int kInFlight = 4;
  const Rows& rows = args.problem.rows;
  const Stored* row = static_cast<const Stored*>(rows.scores.data) + offset_of(rows, i);
  const int classes = int(rows.scores.classes), top = int(args.problem.predicted[i]);
  const Tempering<R, T> tempering(T(args.problem.maximum[i]), 1);
  Chain<T> chain{};
  for (int first = lane; first < classes; first += kInFlight * args.group) {
    T scores[kInFlight];
    FASTCAL_UNROLL
    for (int k = 0; k < kInFlight; ++k) {
      const int c = first + k * args.group;
      scores[k] = c < classes && c != top ? score_of<R, T>(rows, row, c) : T(kBlankScore<R>);
    }
    FASTCAL_UNROLL
    for (int k = 0; k < kInFlight; ++k) {
      const T gap = tempering(scores[k]), square = gap * gap;
      T term = softmax_term(gap * rate);
      FASTCAL_UNROLL
      for (RungSums<T>& rung : chain.rungs) term = rung.add(term, gap, square);
    }
  }
  return chain;
}

template <class Stored, Reading R>
__global__ void __launch_bounds__(kBlock) row_ladder_kernel(const LadderArgs args) {
  using T = ComputeType<Stored, R>;
  const LadderProblem& problem = args.problem;
  const int group = args.group, lane = threadIdx.x % group;
  const int64_t rows = problem.rows.count, per_block = kBlock / group;
  const auto add = [](Chain<T> a, const Chain<T>& b) {
    FASTCAL_UNROLL
    for (int step = 0; step < kChainLength; ++step) {
      a.rungs[step].rest += b.rungs[step].rest;
      a.rungs[step].first += b.rungs[step].first;
      a.rungs[step].second += b.rungs[step].second;
    }
    return a;
  };
  for (int64_t task = blockIdx.x; task < problem.splits * kChains; task += gridDim.x) {
    const int64_t split = task / kChains;
    const int chain = task % kChains;
    double totals[kChainLength][kRungFields] = {};
    for (int64_t first = split * per_block; first < rows; first += problem.splits * per_block) {
      const int64_t i = first + threadIdx.x / group;
      Chain<T> found{};
      if (i < rows) found = climb_share<R, T, Stored>(args, i, lane, T(first_rate(chain)));
      found = reduce_group(found, group, add);
      if (i >= rows || lane != 0) continue;
      const double weight = problem.weights ? problem.weights[i] : 1;
      FASTCAL_UNROLL
      for (int step = 0; step < kChainLength; ++step) {
        found.rungs[step].fields(
            [&](int field, T value) { totals[step][field] += weight * value; });
      }
    }
    FASTCAL_UNROLL
    for (int at = 0; at < kChainLength * kRungFields; ++at) {
      const int step = at / kRungFields, field = at % kRungFields;
      const double sum = reduce_group(totals[step][field], kBlock, Sum{});
      const int64_t rung = split * kRungs + rung_of(chain, step);
      if (threadIdx.x == 0) problem.sums[rung * kRungFields + field] += sum;
    }
  }
}

}  // namespace

void row_ladder(const Context& context, const LadderProblem& problem) {
  Launcher::queue(context, [&](const Launcher& launcher) {
    const Rows& rows = problem.rows;
    visit_dtype(rows.scores.dtype, [&](auto stored) {
      using Stored = decltype(stored);
      launcher.launch(rows.reading == Reading::kLogits
                          ? row_ladder_kernel<Stored, Reading::kLogits>
                          : row_ladder_kernel<Stored, Reading::kTemperedProbs>,
                      grid_for(problem.splits * kChains, kFullGrid),
                      LadderArgs{problem, threads_per_row(rows.scores, 64)});
    });
  });
}

}  // namespace fastcal::cuda
