// The careful way to normalise a row: a softmax of log CDFs in float64. It is rare, so it holds one
// class at a time and calls its formula, which costs the direct way no registers.
#pragma once

#include "cuda/cdf_row.cuh"

namespace fastcal::cuda {

struct CarefulTerm {
  double log_cdf, slope[kMaxParams];
};

static __device__ __noinline__ CarefulTerm careful_formula(int index, bool raw, double t0,
                                                           double first, double second,
                                                           double third) {
  const double given[kMaxParams] = {first, second, third};
  CarefulTerm padded{};
  visit_family(Families{}, index, [&](auto family) {
    using Family = decltype(family);
    double own[Family::kParams];
    FASTCAL_UNROLL
    for (int k = 0; k < Family::kParams; ++k) own[k] = given[k];
    const auto term = cdf_term<Family>(own, raw, t0);
    padded.log_cdf = log_cdf(term);
    FASTCAL_UNROLL
    for (int k = 0; k < Family::kParams; ++k) padded.slope[k] = term.slope[k];
  });
  return padded;
}

template <class T>
FASTCAL_DEVICE CarefulTerm careful_term(const CdfProblem& problem, int64_t row, int column) {
  T given[kMaxParams] = {};
  FASTCAL_UNROLL_ON_DEVICE
  for (int k = 0; k < kMaxParams; ++k) {
    const Matrix matrix = problem.params[k];
    if (!matrix.data) break;
    visit_stored<T>(matrix.dtype, [&](auto stored) {
      given[k] = widen(static_cast<decltype(stored)*>(matrix.data)[row * matrix.stride + column]);
    });
  }
  return careful_formula(problem.family, problem.raw, T(problem.t0), given[0], given[1], given[2]);
}

// The whole block calls this, and each group of threads takes its own row if that `is_wanted`.
template <class T, Pass Kind>
FASTCAL_DEVICE void normalise_carefully(const CdfArgs& args, int64_t row, bool is_wanted,
                                        RowLosses<T>& losses) {
  const CdfProblem& problem = args.problem;
  const int group = 1 << args.tiling.group_bits, lane = threadIdx.x & (group - 1);
  const int classes = is_wanted ? int(problem.classes) : 0;
  const bool is_of_probs = problem.readout == Readout::kProbs;
  const auto upstream_at = [&](int column) -> double {
    const Matrix given = args.gradients.upstream;
    return static_cast<const T*>(given.data)[row * given.stride + column];
  };

  // An online softmax: sums are rescaled whenever the maximum grows.
  Top<double> own{-Number<double>::kLargest, 0};
  double sum = 0, upstream_sum = 0;
  for (int column = lane; column < classes; column += group) {
    const double log_value = careful_term<T>(problem, row, column).log_cdf;
    const double smaller = exponential(-magnitude(log_value - own.value));
    const bool grows = log_value > own.value;
    const double before = grows ? smaller : 1, term = grows ? 1 : smaller;
    if (grows) own = {log_value, unsigned(column)};
    sum = sum * before + term;
    if constexpr (Kind == Pass::kClassGradient) {
      const double given = upstream_at(column);
      upstream_sum = is_of_probs ? upstream_sum * before + given * term : upstream_sum + given;
    }
  }
  const Top<double> top = reduce_group(own, group, Higher{});
  const double rescale = exponential(own.value - top.value);
  sum = reduce_group(sum * rescale, group, Sum{});
  if constexpr (Kind == Pass::kClassGradient) {
    upstream_sum = reduce_group(is_of_probs ? upstream_sum * rescale : upstream_sum, group, Sum{});
    if (is_of_probs) upstream_sum /= sum;
  }
  if (!is_wanted) return;
  const double log_sum = sum > 0 ? logarithm(sum) : kNan;
  const auto log_prob_of = [&](CarefulTerm term) { return (term.log_cdf - top.value) - log_sum; };

  int chosen = int(top.column);
  T multiple = 0;
  if constexpr (Kind == Pass::kValues || Kind == Pass::kLossGradient) {
    if (problem.readout == Readout::kNll) {
      chosen = losses.column_of(problem.labels[row]);
      multiple = losses.nll_multiple(row, problem.labels[row]);
      if (lane == 0 && losses.is_wanted()) {
        losses.record_nll(row, T(log_prob_of(careful_term<T>(problem, row, chosen))));
      }
    } else if (problem.readout == Readout::kPenalty) {
      const T confidence = T(exponential(-log_sum));
      multiple = losses.penalty_multiple(row, confidence);
      if (lane == 0) losses.record_penalty(row, confidence);
    }
    if (Kind == Pass::kValues && !is_of_probs) return;
  }

  for (int column = lane; column < classes; column += group) {
    const CarefulTerm term = careful_term<T>(problem, row, column);
    const double log_prob = log_prob_of(term), prob = exponential(log_prob);
    if constexpr (Kind == Pass::kValues || Kind == Pass::kLogs) {
      static_cast<T*>(args.outputs.values)[row * classes + column] =
          T(Kind == Pass::kLogs ? log_prob : prob);
    } else {
      double weight;
      if constexpr (Kind == Pass::kClassGradient) {
        const double given = upstream_at(column);
        weight = is_of_probs ? prob * (given - upstream_sum) : given - prob * upstream_sum;
      } else {  // An ignored row may hold NaN.
        weight = weighted_slope<double>(multiple, prob - (column == chosen));
      }
      FASTCAL_UNROLL_ON_DEVICE
      for (int k = 0; k < kMaxParams; ++k) {
        const Matrix matrix = args.gradients.params[k];
        if (!matrix.data) break;
        visit_stored<T>(matrix.dtype, [&](auto stored) {
          using Stored = decltype(stored);
          static_cast<Stored*>(matrix.data)[row * matrix.stride + column] =
              narrow<Stored>(T(weighted_slope(weight, term.slope[k])));
        });
      }
    }
  }
}

}  // namespace fastcal::cuda
