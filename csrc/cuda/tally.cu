// Bins pairs of forecast and outcome without float atomics, whose order would vary.
//
// The rows are dealt into splits, and each split has totals of its own. Within a split, one thread
// alone writes to any set. A second kernel then adds the splits up in a fixed order.
#include "cuda/score_rows.cuh"
#include "math/bins.h"
#include "math/row_summary.h"

namespace fastcal::cuda {
namespace {

constexpr int64_t kWantedThreads = kFullGrid * kBlock;
constexpr int64_t kMostSums = 1 << 22;  // over all splits: 32 MB
constexpr int64_t kLeastRows = 32;      // in a split

struct Splits {
  BinTotals totals;
  int64_t count;
  double* sums;  // [count] of the totals' size; the totals themselves if there is one split

  FASTCAL_DEVICE BinTotals operator[](int64_t split) const {
    return {totals.sets, totals.bins, totals.fields, sums + split * size_of(totals)};
  }
};

struct JoinArgs {
  Splits splits;
  int group;
};

__global__ void __launch_bounds__(kBlock) join_splits_kernel(const JoinArgs args) {
  const Splits& splits = args.splits;
  for_each_score_row(size_of(splits.totals), args.group, [&](int64_t at, int lane, bool exists) {
    double sum = 0;
    for (int64_t split = lane; split < splits.count; split += args.group) {
      sum += splits[split].sums[at];
    }
    sum = reduce_group(sum, args.group, Sum{});
    if (exists && lane == 0) splits.totals.sums[at] += sum;
  });
}

// Calls fill(splits), with at most `wanted` of them, and adds what they then hold to the totals.
template <class Fill>
void tally_in_splits(const Context& context, const BinTotals& totals, int64_t rows, int64_t wanted,
                     Fill fill) {
  Launcher::queue(context, [&](const Launcher& launcher) {
    if (rows == 0) return;
    const int64_t size = size_of(totals);
    const int64_t count = std::min({wanted, rows / kLeastRows, kMostSums / size});
    if (count <= 1) return fill(launcher, Splits{totals, 1, totals.sums});
    const Splits splits{totals, count,
                        launcher.zero(launcher.allocate<double>(count * size), count * size)};
    fill(launcher, splits);
    int group = 1;
    while (group < kBlock && 8 * group < count) group *= 2;
    launcher.launch(join_splits_kernel, blocks_for_rows(size, group), JoinArgs{splits, group});
  });
}

struct TallyArgs {
  TallyProblem problem;
  Splits splits;
  int64_t sharers;  // threads that walk one split, each for its own sets: a power of two
};

__global__ void __launch_bounds__(kBlock) tally_kernel(const TallyArgs args) {
  const TallyProblem& problem = args.problem;
  const int64_t count = args.splits.count;
  for_each_index(count * args.sharers, [&](int64_t thread) {
    const int64_t split = thread / args.sharers, sharer = thread % args.sharers;
    const BinTotals totals = args.splits[split];
    for (int64_t i = split; i < problem.count; i += count) {
      const int64_t set = problem.sets ? problem.sets[i] : 0;
      if ((set & (args.sharers - 1)) != sharer || !is_class(set, totals.sets)) continue;
      const double weight = problem.weights ? problem.weights[i] : 1;
      if (weight != 0) add_pair(totals, set, problem.forecasts[i], problem.outcomes[i], weight);
    }
  });
}

struct ClassTallyArgs {
  ClassTallyProblem problem;
  Splits splits;
};

// A thread takes one class down one split, and keeps the bulk of the first bin in registers.
template <class Stored>
__global__ void __launch_bounds__(kBlock) class_tally_kernel(const ClassTallyArgs args) {
  using T = ComputeType<Stored, Reading::kLogits>;
  constexpr int kInFlight = 4;
  const ClassTallyProblem& problem = args.problem;
  const Rows& rows = problem.rows;
  const int64_t classes = rows.scores.classes, count = args.splits.count;
  const double edge = first_edge(problem.totals);
  for_each_index(count * classes, [&](int64_t thread) {
    // Neighbouring threads read neighbouring scores, whichever axis those lie along.
    const bool by_class = rows.scores.class_stride == 1;
    const int64_t c = by_class ? thread % classes : thread / count;
    const int64_t split = by_class ? thread / classes : thread % count;
    const Stored* column =
        static_cast<const Stored*>(rows.scores.data) + c * rows.scores.class_stride;
    const BinTotals totals = args.splits[split];
    Bulk<double> bulk{};
    for (int64_t first = split; first < rows.count; first += kInFlight * count) {
      T scores[kInFlight];
      FASTCAL_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        scores[k] = widen(column[offset_of(rows, at_most(first + k * count, rows.count - 1))]);
      }
      FASTCAL_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        const int64_t i = first + k * count;
        const double weight = i >= rows.count ? 0 : problem.weights ? problem.weights[i] : 1;
        if (weight == 0) continue;
        double prob = scores[k];
        if (rows.reading == Reading::kLogits) {
          const Tempering<Reading::kLogits, T> tempering(T(problem.maximum[i]), 1);
          prob = softmax_term(tempering(scores[k])) * problem.confidence[i];
        }
        if (prob > edge || rows.labels[i] == c) {
          add_pair(totals, c, prob, rows.labels[i] == c, weight);
          continue;
        }
        bulk.forecast += weight * prob;
        bulk.weight += weight;
        bulk.square += weight * weight;
        bulk.count += 1;
      }
    }
    add_bulk(totals, c, bulk);
  });
}

}  // namespace

void tally(const Context& context, const TallyProblem& problem) {
  tally_in_splits(context, problem.totals, problem.count, kWantedThreads,
                  [&](const Launcher& launcher, const Splits& splits) {
                    int64_t sharers = 1;
                    while (sharers < problem.totals.sets && sharers * splits.count < 1 << 14) {
                      sharers *= 2;
                    }
                    launcher.launch(tally_kernel, grid_for_indices(splits.count * sharers),
                                    TallyArgs{problem, splits, sharers});
                  });
}

void class_tally(const Context& context, const ClassTallyProblem& problem) {
  const int64_t classes = problem.rows.scores.classes;
  tally_in_splits(context, problem.totals, problem.rows.count, kWantedThreads / classes,
                  [&](const Launcher& launcher, const Splits& splits) {
                    visit_dtype(problem.rows.scores.dtype, [&](auto stored) {
                      launcher.launch(class_tally_kernel<decltype(stored)>,
                                      grid_for_indices(splits.count * classes),
                                      ClassTallyArgs{problem, splits});
                    });
                  });
}

}  // namespace fastcal::cuda
