// One row of a CDF problem, normalised by a group of threads: a single thread for up to 4 classes,
// a warp for 128, a block for 1,024. Up to there the row stays in registers and is read once.
#pragma once

#include "cuda/any_family.cuh"
#include "cuda/cdf_slots.cuh"

namespace fastcal::cuda {

// What is known of one class. A readout leaves some of it unused, and that is not computed.
template <class T, int Params>
struct Entry {
  T prob, mantissa, exponent;  // as log_probability takes them, with the row's `sum`
  T slope[Params];
  T upstream;
};

// What both kinds of row tell a readout. Inactive threads still take part in reductions.
template <class T>
struct RowPlace {
  int64_t index;
  bool active;
  int group, lane;
  int64_t label;  // if the problem has labels; read early, to arrive with the parameters
  T sum;
};

// A row that is not `Resident` is read and evaluated again on each pass.
template <class Family, class T, bool Resident>
class DirectRow : public RowPlace<T> {
 public:
  static constexpr int kParams = Family::kParams;

  FASTCAL_DEVICE DirectRow(const CdfProblem& problem, Matrix upstream, const RowPlace<T>& place,
                           bool packed)
      : RowPlace<T>(place), problem_(problem), upstream_(upstream), packed_(packed) {
    T sum = 0;
    for_each_run([&](Slots<kPerThread> slots) {
      evaluate(slots);
      FASTCAL_UNROLL
      for (int slot = 0; slot < kPerThread; ++slot) sum += entries_[slot].prob;
    });
    this->sum = reduce_group(sum, this->group, Sum{});
    if constexpr (Resident) divide();
  }

  // Calls body(slots, entries) until the row is covered.
  template <class Body>
  FASTCAL_DEVICE void for_each(Body body) {
    for_each_run([&](Slots<kPerThread> slots) {
      if constexpr (!Resident) {
        evaluate(slots);
        divide();
      }
      body(slots, entries_);
    });
  }

 private:
  template <class Body>
  FASTCAL_DEVICE void for_each_run(Body body) const {
    const int classes = int(problem_.classes);
    int start = 0;
    do {
      body({start + this->lane * (packed_ ? kPerThread : 1), packed_ ? 1 : this->group,
            this->active ? classes : 0, packed_});
    } while (!Resident && (start += kPerThread * kBlock) < classes);
  }

  FASTCAL_DEVICE void evaluate(Slots<kPerThread> slots) {
    const Matrix matrices[] = {problem_.params[0], problem_.params[1], problem_.params[2],
                               upstream_};
    Pack<T, kPerThread> given[kMaxParams + 1];
    slots.template read<kPresentParams<Family>>(matrices, this->index, given);
    FASTCAL_UNROLL
    for (int slot = 0; slot < kPerThread; ++slot) {
      Entry<T, kParams>& entry = entries_[slot] = {};
      entry.upstream = given[kMaxParams].at[slot];
      if (!slots.filled(slot)) continue;
      T param[kParams];
      FASTCAL_UNROLL
      for (int k = 0; k < kParams; ++k) param[k] = given[k].at[slot];
      const auto term = term_of<Family>(problem_, param, T(problem_.t0));
      entry.prob = term.scaled;
      entry.mantissa = term.mantissa;
      entry.exponent = term.exponent;
      FASTCAL_UNROLL
      for (int k = 0; k < kParams; ++k) entry.slope[k] = term.slope[k];
    }
  }

  // A reciprocal and a correction round as a division does. That would call a slow routine for
  // every empty slot and tiny CDF, and hold up the whole warp.
  FASTCAL_DEVICE void divide() {
    const T inverse = 1 / this->sum;
    FASTCAL_UNROLL
    for (int slot = 0; slot < kPerThread; ++slot) {
      const T scaled = entries_[slot].prob, guess = scaled * inverse;
      entries_[slot].prob = fma(fma(-guess, this->sum, scaled), inverse, guess);
    }
  }

  const CdfProblem& problem_;
  const Matrix upstream_;
  const bool packed_;
  Entry<T, kParams> entries_[kPerThread];
};

// Holds one class at a time and computes it anew on each pass, to cost the common case no
// registers.
template <class Family, class T>
class CarefulRow : public RowPlace<T> {
 public:
  static constexpr int kParams = Family::kParams;

  FASTCAL_DEVICE CarefulRow(const CdfProblem& problem, Matrix upstream, const RowPlace<T>& place)
      : RowPlace<T>(place),
        problem_(problem),
        upstream_(upstream),
        limit_(place.active ? int(problem.classes) : 0) {
    this->sum = T(kHeadroom);
    // An online softmax: the sum is rescaled whenever the maximum grows.
    double top = -Number<double>::kLargest, sum = 0;
    for (int column = this->lane; column < limit_; column += this->group) {
      const double log_value = log_cdf(term(column));
      const double smaller = exponential(-magnitude(log_value - top));
      sum = log_value > top ? sum * smaller + 1 : sum + smaller;
      top = at_least(top, log_value);
    }
    top_ = reduce_group(top, this->group, Max{});
    const double total = reduce_group(sum * exponential(top - top_), this->group, Sum{});
    log_sum_ = total > 0 ? logarithm(total) : kNan;
  }

  template <class Body>
  FASTCAL_DEVICE void for_each(Body body) {
    for (int column = this->lane; column < limit_; column += this->group) {
      const CdfTerm<double, kParams> wide = term(column);
      const double log_prob = (log_cdf(wide) - top_) - log_sum_;
      Entry<T, kParams> entries[1] = {
          {T(exponential(log_prob)), 1, T(log_prob), {}, at(upstream_, column)}};
      FASTCAL_UNROLL
      for (int k = 0; k < kParams; ++k) entries[0].slope[k] = T(wide.slope[k]);
      body(Slots<1>{column, 1, limit_, false}, entries);
    }
  }

 private:
  FASTCAL_DEVICE T at(Matrix matrix, int column) const {
    return matrix.data ? static_cast<const T*>(matrix.data)[this->index * matrix.stride + column]
                       : 0;
  }

  FASTCAL_DEVICE CdfTerm<double, kParams> term(int column) const {
    double param[kParams];
    FASTCAL_UNROLL
    for (int k = 0; k < kParams; ++k) param[k] = at(problem_.params[k], column);
    return term_of<Family>(problem_, param, double{T(problem_.t0)});
  }

  const CdfProblem& problem_;
  const Matrix upstream_;
  const int limit_;
  double top_, log_sum_;
};

// Calls readout(row) on every row of the problem, in a grid-stride loop. `upstream` may be null.
template <class Family, class T, class Body>
FASTCAL_DEVICE void for_each_row(const CdfProblem& problem, Matrix upstream, RowLayout layout,
                                 Body readout) {
  const int group = layout.group();
  const int64_t per_block = layout.rows_per_block();
  for (int64_t first = blockIdx.x * per_block; first < problem.rows;
       first += gridDim.x * per_block) {
    const int64_t index = first + (threadIdx.x >> layout.group_bits);
    const bool active = index < problem.rows;
    RowPlace<T> place{index,
                      active,
                      group,
                      int(threadIdx.x) & (group - 1),
                      active && problem.labels ? problem.labels[index] : 0,
                      0};
    const auto try_directly = [&](auto row) {
      row.active &= is_direct(row.sum);
      readout(row);
      place.active &= !row.active;
    };
    if (problem.classes <= kPerThread * kBlock) {
      try_directly(DirectRow<Family, T, true>(problem, upstream, place, layout.packed));
    } else {
      try_directly(DirectRow<Family, T, false>(problem, upstream, place, layout.packed));
    }
    if (any_in_step(place.active, group)) {
      CarefulRow<Family, T> careful(problem, upstream, place);
      readout(careful);
    }
  }
}

// The row's largest probability.
template <class T, class Row>
FASTCAL_DEVICE T confidence(Row& row) {
  T top = 0;
  row.for_each([&](auto slots, const auto& entries) {
    FASTCAL_UNROLL
    for (int slot = 0; slot < slots.kWidth; ++slot) {
      if (slots.filled(slot)) top = Max{}(top, entries[slot].prob);
    }
  });
  return reduce_group(top, row.group, Max{});
}

template <class T>
FASTCAL_DEVICE T anchor_of(const CdfProblem& problem, int64_t row) {
  return static_cast<const T*>(problem.anchors)[row % problem.anchor_count];
}

}  // namespace fastcal::cuda
