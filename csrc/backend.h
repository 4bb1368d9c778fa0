// The entry points that the CPU and CUDA backends both provide.
#pragma once

#include <string>
#include <vector>

#include "cdf_problems.h"
#include "context.h"
#include "pair_problems.h"
#include "score_problems.h"

namespace fastcal {

namespace cpu {
void median_distance(const Context&, const MedianProblem&);
void kernel_sums(const Context&, const KernelSumProblem&);
void smmd(const Context&, const SmmdProblem&);
void agreement(const Context&, const AgreementProblem&);
void quadrant_sums(const Context&, const QuadrantProblem&);
void transport(const Context&, const TransportProblem&);

// The instruction sets that were built and that this processor runs, slowest first.
std::vector<std::string> supported_isas();
std::string active_isa();
void select_isa(const std::string& name);
}  // namespace cpu

namespace cuda {
void median_distance(const Context&, const MedianProblem&);
void kernel_sums(const Context&, const KernelSumProblem&);
void smmd(const Context&, const SmmdProblem&);
void agreement(const Context&, const AgreementProblem&);
void uniform(const Context&, const UniformProblem&);
}  // namespace cuda

}  // namespace fastcal
