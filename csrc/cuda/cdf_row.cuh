// What each pass needs to know of a whole row, whichever way the row is normalised.
#pragma once

#include "cuda/cdf_tile.cuh"
#include "math/families.h"

namespace fastcal::cuda {

// There is a kernel for each of these. The family, the readout and the types in memory are chosen
// within it, around all of a thread's slots, by branches that the whole grid takes alike.
enum class Pass {
  kValues,         // probabilities, or a loss
  kLogs,           // log-probabilities
  kClassGradient,  // of probabilities or their logarithms
  kLossGradient,   // with the loss itself, if there is a total to write
};

struct Counters {
  unsigned long long arrivals, labels_counted;
  unsigned tiles, label_runs;
};

struct CdfArgs {
  CdfProblem problem;
  CdfOutputs outputs;
  CdfGradients gradients;
  Tiling tiling;
  // These are null where one block, or rows of one part, have no use for them.
  Counters* counters;  // zeroed
  void* published;     // zeroed; a PartSummary for each tile
  double* losses;      // the sum of each block, or the loss of each wide row
};

// Calls visitor(Family{}).
template <class Visitor, class... Family>
FASTCAL_DEVICE void visit_family(FamilyList<Family...>, int index, Visitor visitor) {
  int position = 0;
  (void)((position++ == index && (visitor(Family{}), true)) || ...);
}

// The largest value of a row, and the first column that has it.
template <class T>
struct Top {
  T value;
  BitsOf<T> column;
};

struct Higher {
  template <class T>
  FASTCAL_DEVICE Top<T> operator()(Top<T> a, Top<T> b) const {
    return b.value > a.value || (b.value == a.value && b.column < a.column) ? b : a;
  }
};

// Both losses depend on one class's probability, so the derivative by each class's log CDF is a
// multiple of p - e_class.
template <class T>
class RowLosses {
 public:
  // In shared memory, since registers are short.
  struct Memory {
    double sums[kBlock];  // of each thread's losses
    T weight;             // a row's share of a reduced loss, and otherwise 1
  };

  // The whole block must call this, and then pass a barrier.
  FASTCAL_DEVICE RowLosses(const CdfArgs& args, Memory& shared, T weight)
      : args_(args), shared_(shared) {
    shared.sums[threadIdx.x] = 0;
    if (threadIdx.x == 0) shared.weight = weight;
  }

  FASTCAL_DEVICE double own_sum() const { return shared_.sums[threadIdx.x]; }
  FASTCAL_DEVICE bool is_wanted() const { return args_.outputs.values || args_.outputs.total; }

  // The label's column, or 0 if it has none.
  FASTCAL_DEVICE int column_of(int64_t label) const {
    return is_class(label, args_.problem.classes) ? int(label) : 0;
  }

  FASTCAL_DEVICE T nll_multiple(int64_t row, int64_t label) const {
    return unless_unlabelled(label, upstream(row));
  }

  FASTCAL_DEVICE T penalty_multiple(int64_t row, T confidence) const {
    return by_anchor(row, confidence) * confidence;
  }

  // Exactly one thread calls one of these for each row.
  FASTCAL_DEVICE void record_nll(int64_t row, T log_prob) {
    record(row, unless_unlabelled(args_.problem.labels[row], T(0) - log_prob));
  }

  FASTCAL_DEVICE void record_penalty(int64_t row, T confidence) {
    T* by_anchors = static_cast<T*>(args_.gradients.anchors);
    if (by_anchors) by_anchors[row] = by_anchor(row, confidence);
    if (is_wanted()) record(row, magnitude(gap(row, confidence)));
  }

 private:
  FASTCAL_DEVICE T unless_unlabelled(int64_t label, T value) const {
    if (label == args_.problem.ignore_index) return 0;
    return is_class(label, args_.problem.classes) ? value : T(kNan);
  }

  FASTCAL_DEVICE T upstream(int64_t row) const {
    const Matrix given = args_.gradients.upstream;
    const T scale = given.data ? static_cast<const T*>(given.data)[row * given.stride] : 1;
    return scale * shared_.weight;
  }

  FASTCAL_DEVICE T gap(int64_t row, T confidence) const {
    const CdfProblem& problem = args_.problem;
    return confidence - static_cast<const T*>(problem.anchors)[row % problem.anchor_count];
  }

  FASTCAL_DEVICE T by_anchor(int64_t row, T confidence) const {
    return upstream(row) * -sign(gap(row, confidence));
  }

  FASTCAL_DEVICE void record(int64_t row, T loss) {
    if (args_.outputs.values) static_cast<T*>(args_.outputs.values)[row] = loss;
    if (args_.tiling.parts > 1 && args_.losses) args_.losses[row] = loss;
    shared_.sums[threadIdx.x] += loss;
  }

  const CdfArgs& args_;
  Memory& shared_;
};

}  // namespace fastcal::cuda
