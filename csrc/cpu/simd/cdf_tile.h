// Normalises the CDFs of one tile of rows, the direct way and then, where needed, the careful way.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/cdf_staging.h"
#include "math/cdf_term.h"

namespace fastcal::cpu::FASTCAL_ISA {

// A tile's padded arrays, carved from scratch memory.
template <class T>
struct TileArrays {
  T *param[kMaxParams], *linked[kMaxParams], *slope[kMaxParams], *saved[2];
  T *scaled, *prob, *mantissa, *exponent;
  T *spread, *temporary, *upstream;
  T *row_sum, *row_value, *row_temporary;

  TileArrays(void* scratch, int64_t length) {
    T* next = static_cast<T*>(scratch);
    static_assert(sizeof(TileArrays) == CdfTiling::kArrays * sizeof(T*));
    for (T*& array : param) array = take(next, length);
    for (T*& array : linked) array = take(next, length);
    for (T*& array : slope) array = take(next, length);
    for (T*& array : saved) array = take(next, length);
    T** const others[] = {&scaled,    &prob,     &mantissa, &exponent,  &spread,
                          &temporary, &upstream, &row_sum,  &row_value, &row_temporary};
    for (T** array : others) *array = take(next, length);
  }

 private:
  static T* take(T*& next, int64_t length) { return (next += length) - length; }
};

// Runs of memory that a later loop will read or write.
template <class T>
struct Streams {
  const T* starts[kMaxParams];

  FASTCAL_INLINE void prefetch_at(int64_t at) const {
    for (const T* start : starts) prefetch(start, at);
  }
  FASTCAL_INLINE Streams from(int64_t at) const {
    Streams moved;
    for (int k = 0; k < kMaxParams; ++k) {
      moved.starts[k] = reinterpret_cast<const T*>(uintptr_t(starts[k]) + at * sizeof(T));
    }
    return moved;
  }
};

// This loop only computes, so memory meanwhile brings what is `needed` next.
template <class T>
FASTCAL_APART void exp_along(const T* x, int64_t size, T* power, T* fraction, const T* needed) {
  for_each_whole_vector<T>(size, [&](auto place) FASTCAL_LAMBDA {
    prefetch(needed, place.at);
    const ExpParts<Vec<T>> parts = exp_parts<kHeadroomBits>(place.read(x));
    place.write(power, parts.power);
    place.write(fraction, parts.fraction);
  });
}

// The direct way. Returns whether it served every row. A class that holds the whole sum gets
// exactly 1, which a reciprocal gives only with its correction.
template <class T>
FASTCAL_APART bool divide_by_row_sums(const TileArrays<T>& arrays, int64_t rows, int64_t classes,
                                      T* prob) {
  const T *scaled = arrays.scaled, *spread = arrays.spread, *sums = arrays.row_sum;
  reduce_rows(scaled, rows, classes, arrays.row_sum, Sum{});
  if (classes < 3 * kLanes<T>) {
    spread_rows(sums, rows, classes, arrays.spread);
    for_each_vector<T>(rows * classes, [&](auto place) FASTCAL_LAMBDA {
      place.write(prob, place.read(scaled) / place.read(spread));
    });
  } else {
    for (int64_t row = 0; row < rows; ++row, scaled += classes, prob += classes) {
      const T sum = sums[row], inverse = 1 / sum;
      for_each_whole_vector<T>(classes, [&](auto place) FASTCAL_LAMBDA {
        const Vec<T> value = place.read(scaled), guess = value * inverse;
        place.write(prob, (value - guess * sum) * inverse + guess);
      });
    }
  }
  int careful_rows = 0;
  for (int64_t row = 0; row < rows; ++row) careful_rows += !is_direct(sums[row]);
  return careful_rows == 0;
}

// The careful way: from log CDFs in `temporary` to `prob`, and its logarithm in `exponent`.
FASTCAL_APART inline void softmax_rows(const TileArrays<double>& wide, int64_t rows,
                                       int64_t classes) {
  const int64_t size = rows * classes;
  reduce_rows(wide.temporary, rows, classes, wide.row_value, Max{});
  spread_rows(wide.row_value, rows, classes, wide.spread);
  for_each_whole_vector<double>(size, [&](auto place) FASTCAL_LAMBDA {
    const Vec<double> shifted = place.read(wide.temporary) - place.read(wide.spread);
    place.write(wide.mantissa, shifted);
    place.write(wide.scaled, exponential(shifted));
  });
  reduce_rows(wide.scaled, rows, classes, wide.row_sum, Sum{});
  spread_rows(wide.row_sum, rows, classes, wide.spread);
  for_each_whole_vector<double>(size, [&](auto place) FASTCAL_LAMBDA {
    const Vec<double> sum = place.read(wide.spread);
    place.write(wide.prob, place.read(wide.scaled) / sum);
    place.write(wide.exponent, place.read(wide.mantissa) - logarithm(sum));
  });
}

// What a readout needs beside the probabilities.
enum class Extra { kNothing, kLogs, kFactors, kSlopes };

template <class Family, class T>
class CdfTile {
 public:
  static constexpr int kParams = Family::kParams;

  CdfTile(const CdfProblem& problem, const CdfWork& work)
      : arrays(work.direct, work.tiling.length),
        classes(problem.classes),
        problem_(problem),
        careful_(work.careful, work.tiling.length) {}

  void move_to(int64_t first, int64_t count) {
    first_row = first;
    rows = count;
    size = rows * classes;
    for (int k = 0; k < kParams; ++k) given[k] = flatten(problem_.params[k], arrays.param[k]);
  }

  // The tile's part of `matrix` as T with its rows end to end: in place if they are so and fill a
  // vector, else in `stage`.
  FASTCAL_INLINE const T* flatten(Matrix matrix, T* stage) const {
    if (is_flat(matrix)) return start_of(matrix);
    read_rows(matrix, first_row, rows, classes, stage, arrays.temporary);
    return stage;
  }
  // The same for a matrix to write. `unflatten` then finishes the writing.
  FASTCAL_INLINE T* flat_target(Matrix matrix, T* stage) const {
    return is_flat(matrix) ? start_of(matrix) : stage;
  }
  FASTCAL_INLINE void unflatten(const T* flat, Matrix matrix) const {
    if (!is_flat(matrix)) write_rows(flat, matrix, first_row, rows, classes, arrays.temporary);
  }
  // Where the parameters' or their gradients' tile from `row` lies, in runs of `size`.
  Streams<T> rows_of(const Matrix (&matrices)[kMaxParams], int64_t row) const {
    Streams<T> runs;
    for (int k = 0; k < kMaxParams; ++k) {
      const Matrix matrix = matrices[problem_.raw ? 0 : k % kParams];
      const int64_t offset = row * matrix.stride + (problem_.raw ? k % kParams * size : 0);
      runs.starts[k] = reinterpret_cast<const T*>(
          uintptr_t(matrix.data) + offset * (is_half<T>(matrix.dtype) ? 2 : sizeof(T)));
    }
    return runs;
  }

  // Writes the probabilities to `prob`, which need not be padded. kLogs fills the arguments of
  // log_probability: `mantissa`, `exponent` and `row_sum`. kSlopes fills `slope`.
  // kFactors fills `factors`, which hold at least a vector, with NaN in the careful rows.
  template <Extra Wanted>
  FASTCAL_APART void normalise(T* prob, T* factors = nullptr) {
    const TileArrays<T> out = arrays;
    const auto keep = [&](auto place, const auto& term) FASTCAL_LAMBDA {
      store(out.scaled + place.at, term.scaled);
      if constexpr (Wanted == Extra::kLogs) {
        store(out.mantissa + place.at, term.mantissa);
        store(out.exponent + place.at, term.exponent);
      } else if constexpr (Wanted == Extra::kFactors) {
        place.write(factors, term.factor);
      } else if constexpr (Wanted == Extra::kSlopes) {
        for (int k = 0; k < kParams; ++k) store(out.slope[k] + place.at, term.slope[k]);
      }
    };
    if constexpr (Wanted == Extra::kFactors) {
      for_each_term<Wanted, false>(keep);
    } else {
      problem_.raw ? for_each_term<Wanted, true>(keep) : for_each_term<Wanted, false>(keep);
    }
    if (!divide_by_row_sums(arrays, rows, classes, prob)) {
      evaluate_carefully();
      replace_careful_rows(prob, factors);
    }
  }

  const TileArrays<T> arrays;
  const int64_t classes;
  int64_t first_row = 0, rows = 0, size = 0;
  const T* given[kParams] = {};  // the parameters or raw outputs, flattened
  Streams<T> outputs{{arrays.prob, arrays.prob, arrays.prob}};  // where the results will go

 private:
  bool is_flat(Matrix matrix) const {
    return !is_half<T>(matrix.dtype) && (matrix.stride == classes || rows == 1) &&
           size >= kLanes<T>;
  }
  T* start_of(Matrix matrix) const {
    return static_cast<T*>(matrix.data) + first_row * matrix.stride;
  }

  // A stretch of the tile, short enough that what passes between the steps stays in L1.
  struct Run {
    int64_t start, size;
    const T* param[kParams];  // after any link
    Streams<T> next;          // the parameters that a later run reads
  };

  // Runs the steps of cdf_term, each along a whole run, and calls body(place, term).
  template <Extra Wanted, bool Raw, class Body>
  FASTCAL_INLINE void for_each_term(Body body) {
    using V = Vec<T>;
    constexpr int kSaved = Wanted == Extra::kSlopes ? 2 : Family::kSavedForValue;
    const T t0 = T(problem_.t0);
    const T *x = arrays.temporary, *power = arrays.prob, *fraction = arrays.spread;
    const T* saved[] = {arrays.saved[0], arrays.saved[1]};
    for (int64_t start = 0; start < size; start += CdfTiling::kElements) {
      const Run run = prepare_run<kSaved>(Raw, start);
      const T* unlinked[kParams];
      for (int k = 0; k < kParams; ++k) unlinked[k] = given[k] + run.start;
      for_each_whole_vector<T>(run.size, [&](auto place) FASTCAL_LAMBDA {
        V given_values[kParams], values[kParams];
        for (int k = 0; k < kParams; ++k) {
          if (k > 0) prefetch(run.next.starts[k], place.at);
          given_values[k] = place.read(unlinked[k]);
          values[k] = Raw && Family::is_positive(k) ? place.read(run.param[k]) : given_values[k];
        }
        CdfArgument<V> argument{place.read(x), {}};
        for (int i = 0; i < kSaved; ++i) argument.saved[i] = place.read(saved[i]);
        body(WholeVector<T>{run.start + place.at},
             finish_term<Family>(given_values, values, Raw, t0, argument,
                                 {place.read(power), place.read(fraction)}));
      });
    }
  }

  // Leaves the arguments in `temporary` and `saved`, and their exponentials in `prob` and `spread`,
  // which are free until the row sums.
  template <int Saved>
  FASTCAL_APART Run prepare_run(bool raw, int64_t start) {
    start = at_most(start, at_least<int64_t>(size - kLanes<T>, 0));  // so that it fills a vector
    Run run{start,
            at_most(size - start, CdfTiling::kElements),
            {},
            rows_of(problem_.params, first_row + rows).from(start)};
    const T* param[kParams];
    for (int k = 0; k < kParams; ++k) {
      param[k] = given[k] + start;
      if (is_flat(problem_.params[k])) run.next.starts[k] = param[k] + run.size;
      if (raw && Family::is_positive(k)) param[k] = link(param[k], run.size, arrays.linked[k]);
      run.param[k] = param[k];
    }
    const T t0 = T(problem_.t0);
    const Streams<T> results = outputs.from(start);
    T *x = arrays.temporary, *saved[] = {arrays.saved[0], arrays.saved[1]};
    for_each_whole_vector<T>(run.size, [&](auto place) FASTCAL_LAMBDA {
      results.prefetch_at(place.at);
      Vec<T> values[kParams];
      for (int k = 0; k < kParams; ++k) values[k] = place.read(param[k]);
      const CdfArgument<Vec<T>> argument = Family::argument(values, t0);
      place.write(x, argument.x);
      for (int i = 0; i < Saved; ++i) place.write(saved[i], argument.saved[i]);
    });
    exp_along(x, run.size, arrays.prob, arrays.spread, run.next.starts[0]);
    return run;
  }

  static FASTCAL_APART T* link(const T* raw, int64_t count, T* param) {
    for_each_whole_vector<T>(count, [&](auto place) FASTCAL_LAMBDA {
      place.write(param, exponential(bound_raw<Family>(place.read(raw))));
    });
    return param;
  }

  // Leaves every row's log-probabilities in careful_.exponent, with `prob` and `slope` beside them.
  FASTCAL_APART void evaluate_carefully() const {
    const TileArrays<double>& wide = careful_;
    for (int k = 0; k < kParams; ++k) {
      for (int64_t i = 0; i < size; ++i) wide.param[k][i] = given[k][i];
    }
    for_each_whole_vector<double>(size, [&](auto place) FASTCAL_LAMBDA {
      Vec<double> param[kParams];
      for (int k = 0; k < kParams; ++k) param[k] = place.read(wide.param[k]);
      const auto term = cdf_term<Family>(param, problem_.raw, double{T(problem_.t0)});
      place.write(wide.temporary, log_cdf(term));
      for (int k = 0; k < kParams; ++k) place.write(wide.slope[k], term.slope[k]);
    });
    softmax_rows(wide, rows, classes);
  }

  // Direct rows keep their values, so that no row's result depends on its neighbours.
  FASTCAL_APART void replace_careful_rows(T* prob, T* factors) const {
    for (int64_t row = 0; row < rows; ++row) {
      if (is_direct(arrays.row_sum[row])) continue;
      arrays.row_sum[row] = T(kHeadroom);
      for (int64_t i = row * classes; i < (row + 1) * classes; ++i) {
        prob[i] = T(careful_.prob[i]);
        if (factors) factors[i] = T(kNan);
        arrays.mantissa[i] = 1;
        arrays.exponent[i] = T(careful_.exponent[i]);
        for (int k = 0; k < kParams; ++k) arrays.slope[k][i] = T(careful_.slope[k][i]);
      }
    }
  }

  const CdfProblem& problem_;
  const TileArrays<double> careful_;
};

// Calls body(tile) on each tile of the work's rows.
template <class Family, class T, class Body>
void for_each_tile(const CdfProblem& problem, const CdfWork& work, Body body) {
  [[maybe_unused]] const FlushTinyResults flush;
  CdfTile<Family, T> tile(problem, work);
  for (int64_t first = work.begin; first < work.end; first += work.tiling.rows) {
    tile.move_to(first, at_most(work.tiling.rows, work.end - first));
    body(tile);
  }
}

// Sets row_value to each row's largest probability and row_temporary to that minus its anchor.
template <class Family, class T>
void find_confidence_gaps(const CdfProblem& problem, const CdfTile<Family, T>& tile) {
  const TileArrays<T>& arrays = tile.arrays;
  reduce_rows(arrays.prob, tile.rows, tile.classes, arrays.row_value, Max{});
  int64_t anchor = tile.first_row % problem.anchor_count;
  for (int64_t row = 0; row < tile.rows; ++row) {
    // A maximum may skip NaN, but a row that has one is NaN throughout.
    const T first = arrays.prob[row * tile.classes];
    if (first != first) arrays.row_value[row] = first;
    arrays.row_temporary[row] =
        arrays.row_value[row] - static_cast<const T*>(problem.anchors)[anchor];
    if (++anchor == problem.anchor_count) anchor = 0;
  }
}

}  // namespace fastcal::cpu::FASTCAL_ISA
