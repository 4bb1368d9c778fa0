// The direct way to normalise a tile. Each class is read and evaluated once. Its scaled CDF waits
// in shared memory for the row's sum, and all else about it in registers.
#pragma once

#include "cuda/cdf_careful.cuh"
#include "cuda/cdf_summary.cuh"

namespace fastcal::cuda {

// What a row's classes need of the row. One 128-bit load brings it in float32.
template <class T>
struct alignas(16) RowTerms {
  T sum;       // NaN if the row needs the careful way
  T inverse;   // of that
  T multiple;  // of each class's weight in a gradient
  union {
    T upstream;  // for Pass::kClassGradient: the sum of the tile's `upstream` over the row
    int chosen;  // for a loss: the tile's element that it depends on, which may be in another part
  };

  // The correction rounds as a division does, so that a class that holds the whole sum gets 1.
  FASTCAL_DEVICE T probability(T scaled) const {
    const T guess = scaled * inverse;
    return fma(fma(-guess, sum, scaled), inverse, guess);
  }
};

template <class T, Pass Kind>
struct TileMemory {
  RowTerms<T> rows[kMostTileRows<T>];
  T scaled[kTileSize<T>];
  // The upstream gradient; times `scaled` if it is that of probabilities.
  T upstream[Kind == Pass::kClassGradient ? kTileSize<T> : 1];
  int next_part;
};

template <class T, Pass Kind>
class DirectTile {
 public:
  FASTCAL_DEVICE DirectTile(const CdfArgs& args, TileMemory<T, Kind>& shared, RowLosses<T>& losses)
      : args_(args), problem_(args.problem), shared_(shared), losses_(losses) {}

  // Leaves `held_` and the shared memory ready for `write` and `finish`.
  FASTCAL_DEVICE void normalise(int64_t first_row, int own_part) {
    for (int part = own_part, polls = kPatientPolls;; polls = 0) {
      const Tile<T> tile(problem_, args_.tiling, first_row, part);
      evaluate(tile);
      __syncthreads();  // every element is in shared memory
      summarise_rows(tile, part, own_part, polls);
      __syncthreads();  // and so are the rows' terms
      if (args_.tiling.parts == 1 || (part = shared_.next_part) == kNoPart) return;
    }
  }

  // Writes each class's result. Those in rows that need the careful way will be overwritten.
  FASTCAL_DEVICE void write(const Tile<T>& tile) {
    // Of a wide row, another block may be writing the careful results already.
    const bool is_skipped = args_.tiling.parts > 1 && !is_direct(shared_.rows[0].sum);
    if (!is_skipped && (Kind != Pass::kValues || !is_loss())) write_slots(tile);
  }

  // Records the losses, passes a barrier and takes the careful rows.
  FASTCAL_DEVICE void finish(const Tile<T>& tile) {
    bool has_careful_rows = false;
    for (int row = threadIdx.x; row < tile.rows; row += kBlock) {
      const RowTerms<T> terms = shared_.rows[row];
      has_careful_rows |= !is_direct(terms.sum);
      if (is_loss() && is_direct(terms.sum)) record_loss(tile, row, terms);
    }
    // This also keeps the next tile out of shared memory until all have read it.
    if (!__syncthreads_or(has_careful_rows && tile.first_column == 0)) return;
    const int group_bits = args_.tiling.group_bits;
    for (int first = 0; first < tile.rows; first += kBlock >> group_bits) {
      const int row = first + (threadIdx.x >> group_bits);
      const bool is_wanted = row < tile.rows && !is_direct(shared_.rows[row].sum);
      if (!__syncthreads_or(is_wanted)) continue;
      normalise_carefully<T, Kind>(args_, tile.first_row + row, is_wanted, losses_);
    }
  }

 private:
  using Values = typename Tile<T>::Values;
  static constexpr bool kTakesLosses = Kind == Pass::kValues || Kind == Pass::kLossGradient;
  static constexpr bool kIsGradient = Kind == Pass::kClassGradient || Kind == Pass::kLossGradient;

  FASTCAL_DEVICE bool is(Readout readout) const { return problem_.readout == readout; }
  FASTCAL_DEVICE bool is_nll() const { return kTakesLosses && is(Readout::kNll); }
  FASTCAL_DEVICE bool is_penalty() const { return kTakesLosses && is(Readout::kPenalty); }
  FASTCAL_DEVICE bool is_loss() const { return is_nll() || is_penalty(); }

  // In shared memory, where the slots past a tile need not repeat an element.
  static FASTCAL_DEVICE int own_place(int slot) { return slot * kBlock + threadIdx.x; }

  // Calls body(k) for each of the family's parameters.
  template <class Body>
  FASTCAL_DEVICE void for_each_param(Body body) const {
    FASTCAL_UNROLL_ON_DEVICE
    for (int k = 0; k < kMaxParams; ++k) {
      if (k == 0 || problem_.params[k].data) body(k);
    }
  }

  FASTCAL_DEVICE void evaluate(const Tile<T>& tile) {
    Values upstream = {};
    FASTCAL_UNROLL_ON_DEVICE
    for (Values& values : held_) {  // Otherwise the last tile's would count as live.
      FASTCAL_UNROLL_ON_DEVICE
      for (T& value : values) value = 0;
    }
    tile.visit_layout(args_.tiling, [&](auto offsets_for) {
      for_each_param([&](int k) {
        const Matrix matrix = problem_.params[k];
        tile.request(matrix.data, matrix.dtype, offsets_for(matrix.stride), held_[k]);
      });
      if (Kind != Pass::kClassGradient) return;
      const Matrix matrix = args_.gradients.upstream;
      tile.request(matrix.data, kDtypeOf<T>, offsets_for(matrix.stride), upstream);
    });
    if (is_nll()) read_labels(tile);
    for_each_param([&](int k) { tile.receive(problem_.params[k], held_[k]); });

    visit_family(Families{}, problem_.family, [&](auto family) {
      using Family = decltype(family);
      const auto evaluate_slots = [&](bool raw) {
        tile.for_each_slot([&](int slot) {
          T given[Family::kParams];
          FASTCAL_UNROLL
          for (int k = 0; k < Family::kParams; ++k) given[k] = held_[k][slot];
          keep(slot, cdf_term<Family>(given, raw, T(problem_.t0)));
        });
      };
      // In float32, a copy for each case is worth its time to compile.
      if constexpr (sizeof(T) == 4) {
        problem_.raw ? evaluate_slots(true) : evaluate_slots(false);
      } else {
        evaluate_slots(problem_.raw);
      }
    });
    if constexpr (Kind == Pass::kClassGradient) {
      tile.for_each_slot([&](int slot) {
        const int at = own_place(slot);
        if (is(Readout::kProbs)) upstream[slot] *= shared_.scaled[at];
        shared_.upstream[at] = upstream[slot];
      });
    }
  }

  template <int Params>
  FASTCAL_DEVICE void keep(int slot, const CdfTerm<T, Params>& term) {
    shared_.scaled[own_place(slot)] = term.scaled;
    if constexpr (Kind == Pass::kLogs) {
      held_[0][slot] = term.mantissa;
      held_[1][slot] = term.exponent;
    } else if constexpr (kIsGradient) {
      FASTCAL_UNROLL
      for (int k = 0; k < Params; ++k) held_[k][slot] = term.slope[k];
    }
  }

  // Early, so that they arrive with the parameters.
  FASTCAL_DEVICE void read_labels(const Tile<T>& tile) const {
    FASTCAL_UNROLL_BY(1)
    for (int row = threadIdx.x; row < tile.rows; row += kBlock) {
      const int64_t label = problem_.labels[tile.first_row + row];
      RowTerms<T>& terms = shared_.rows[row];
      terms.chosen = row * tile.columns + losses_.column_of(label) - tile.first_column;
      if constexpr (kIsGradient) terms.multiple = losses_.nll_multiple(tile.first_row + row, label);
    }
  }

  // A group of at most a warp takes each row, in an order that depends only on the class count.
  FASTCAL_DEVICE void summarise_rows(const Tile<T>& tile, int part, int own_part, int polls) const {
    const int group_bits = at_most(args_.tiling.group_bits, 5), group = 1 << group_bits;
    const int lane = threadIdx.x & (group - 1), place = threadIdx.x % kWarp >> group_bits;
    for (int row = threadIdx.x >> group_bits; row - place < tile.rows;
         row += kBlock >> group_bits) {
      const int start = row * tile.columns, columns = row < tile.rows ? tile.columns : 0;
      RowSummary<T> summary;
      FASTCAL_UNROLL_BY(4)
      for (int column = lane; column < columns; column += group) {
        summary.sum += shared_.scaled[start + column];
        if (Kind == Pass::kClassGradient) summary.upstream += shared_.upstream[start + column];
      }
      FASTCAL_UNROLL_BY(1)
      for (int column = lane; is_penalty() && column < columns; column += group) {
        const T scaled = shared_.scaled[start + column];
        if (scaled > summary.top.value)
          summary.top = {scaled, unsigned(tile.first_column + column)};
      }
      summary.template reduce<Kind>(group, is_penalty());
      if (const int parts = args_.tiling.parts; parts > 1) {
        auto* published = static_cast<PartSummary<T>*>(args_.published) + tile.first_row * parts;
        if (lane == 0) published[part].publish(summary);
        int next = gather_parts<Kind>(published, parts, own_part, polls, is_penalty(), summary);
        if (next == kNoPart && part != own_part) next = own_part;
        if (lane == 0) shared_.next_part = next;
      }
      if (lane == 0 && row < tile.rows) set_terms(tile, row, summary);
    }
  }

  FASTCAL_DEVICE void set_terms(const Tile<T>& tile, int row, const RowSummary<T>& summary) const {
    RowTerms<T>& terms = shared_.rows[row];
    // An upstream gradient times a scaled CDF can overflow where the true gradient does not.
    terms.sum = is_finite(summary.upstream) ? summary.sum : T(kNan);
    terms.inverse = reciprocal(summary.sum);
    if constexpr (Kind == Pass::kClassGradient) {
      terms.upstream = summary.upstream;
      terms.multiple = is(Readout::kProbs) ? terms.inverse : T(1);
    }
    if (!is_penalty()) return;
    terms.chosen = row * tile.columns + int(summary.top.column) - tile.first_column;
    if constexpr (kIsGradient) {
      const T confidence = terms.probability(summary.top.value);
      terms.multiple = losses_.penalty_multiple(tile.first_row + row, confidence);
    }
  }

  FASTCAL_DEVICE void write_slots(const Tile<T>& tile) {
    tile.for_each_slot([&](int slot) {
      const int at = own_place(slot);
      const RowTerms<T> terms = shared_.rows[tile.row_of(slot)];
      const T scaled = shared_.scaled[at], prob = terms.probability(scaled);
      if constexpr (Kind == Pass::kValues) {
        held_[0][slot] = prob;
      } else if constexpr (Kind == Pass::kLogs) {
        held_[0][slot] = log_probability(prob, held_[0][slot], held_[1][slot], terms.sum);
      } else {
        const bool is_chosen = int(tile.element(slot)) == terms.chosen;
        const T residual = Kind == Pass::kClassGradient
                               ? shared_.upstream[at] - prob * terms.upstream
                               : (is_chosen ? scaled - terms.sum : scaled) * terms.inverse;
        const T weight = terms.multiple * residual;
        FASTCAL_UNROLL
        for (Values& slopes : held_) slopes[slot] = weighted_slope(weight, slopes[slot]);
      }
    });
    tile.visit_layout(args_.tiling, [&](auto offsets_for) {
      const Matrix* gradients = args_.gradients.params;
      const auto at = offsets_for(kIsGradient ? gradients[0].stride : problem_.classes);
      if (!kIsGradient) return tile.write(args_.outputs.values, kDtypeOf<T>, at, held_[0]);
      for_each_param(
          [&](int k) { tile.write(gradients[k].data, gradients[k].dtype, at, held_[k]); });
    });
  }

  FASTCAL_DEVICE void record_loss(const Tile<T>& tile, int row, const RowTerms<T>& terms) {
    if (terms.chosen < 0 || terms.chosen >= tile.size) return;
    const int64_t index = tile.first_row + row;
    const T prob = terms.probability(shared_.scaled[terms.chosen]);
    if (is_penalty()) return losses_.record_penalty(index, prob);
    if (!losses_.is_wanted()) return;
    const bool is_tiny = prob < T(kLeastLoggedProbability);
    T log_prob = logarithm(is_tiny ? terms.sum * T(1 / kHeadroom) : prob);
    if (is_tiny) {
      const int column = losses_.column_of(problem_.labels[index]);
      log_prob = T(careful_term<T>(problem_, index, column).log_cdf) - log_prob;
    }
    losses_.record_nll(index, log_prob);
  }

  const CdfArgs& args_;
  const CdfProblem& problem_;
  TileMemory<T, Kind>& shared_;
  RowLosses<T>& losses_;
  Values held_[kMaxParams];  // each slot's parameters, then its slopes or what its logarithm needs
};

}  // namespace fastcal::cuda
