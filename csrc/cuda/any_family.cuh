// One set of kernels for all families, which chooses the formula at run time.
//
// Only the ALD in float32 has kernels of its own. A set for every family and precision would take
// minutes to compile for each architecture.
#pragma once

#include <type_traits>

#include "cuda/collective.cuh"
#include "math/families.h"

namespace fastcal::cuda {

// Parameters that the family does not have are null matrices, and their slopes are 0.
struct AnyFamily {
  static constexpr int kParams = kMaxParams;
};

template <class Family>
constexpr int kPresentParams = std::is_same_v<Family, AnyFamily> ? 1 : Family::kParams;

template <class Family, class T>
FASTCAL_DEVICE CdfTerm<T, kMaxParams> padded_term(const T (&given)[kMaxParams], bool raw, T t0) {
  T own[Family::kParams];
  FASTCAL_UNROLL
  for (int k = 0; k < Family::kParams; ++k) own[k] = given[k];
  const auto term = cdf_term<Family>(own, raw, t0);
  CdfTerm<T, kMaxParams> padded{term.scaled, term.mantissa, term.exponent, {}};
  FASTCAL_UNROLL
  for (int k = 0; k < Family::kParams; ++k) padded.slope[k] = term.slope[k];
  return padded;
}

// All threads take the same branch.
template <class T, class... Family>
__device__ __noinline__ CdfTerm<T, kMaxParams> any_term(FamilyList<Family...>, int family, T first,
                                                        T second, T third, bool raw, T t0) {
  const T given[kMaxParams] = {first, second, third};
  CdfTerm<T, kMaxParams> term{};
  int position = 0;
  ((position++ == family ? void(term = padded_term<Family>(given, raw, t0)) : void()), ...);
  return term;
}

template <class Family, class T>
FASTCAL_DEVICE CdfTerm<T, kMaxParams> term_of(const CdfProblem& problem,
                                              const T (&given)[kMaxParams], T t0) {
  if constexpr (std::is_same_v<Family, AnyFamily>) {
    return any_term(Families{}, problem.family, given[0], given[1], given[2], problem.raw, t0);
  } else {
    return cdf_term<Family>(given, problem.raw, t0);
  }
}

// How many blocks should fit on a multiprocessor. A call needs more registers than inline code.
template <class Family, class T, int AtBest>
constexpr int kResidentBlocks = sizeof(T) == 8                      ? 1
                                : std::is_same_v<Family, AnyFamily> ? 2
                                                                    : AtBest;

}  // namespace fastcal::cuda
