// The entry points that the CPU and CUDA backends both provide.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "problems.h"
#include "score_problems.h"

namespace fastcal {

struct Context {
  int threads;       // CPU: torch's thread count
  int device;        // CUDA: the tensors' device
  uintptr_t stream;  // CUDA: torch's current stream
  // CUDA: uninitialised device memory from torch, for work queued on `stream` during this call.
  std::function<void*(size_t bytes)> allocate;
  // CPU: told now and then what share of a long call is done. It may throw to stop the call.
  std::function<void(double share)> report;
};

namespace cpu {
void cdf_forward(const Context&, const CdfProblem&, const CdfOutputs&);
void cdf_backward(const Context&, const CdfProblem&, const CdfGradients&);
void median_distance(const Context&, const MedianProblem&);
void kernel_sums(const Context&, const KernelSumProblem&);
void smmd(const Context&, const SmmdProblem&);
void row_pass(const Context&, const Rows&, const RowOutputs&);
void row_gradient(const Context&, const Rows&, const RowGradients&);
void tally(const Context&, const TallyProblem&);
void class_tally(const Context&, const ClassTallyProblem&);
// The reduced kNll, and its gradient for an upstream gradient of 1.
void cdf_nll_with_gradient(const Context&, const CdfProblem&, const CdfOutputs&,
                           const CdfGradients&);
void agreement(const Context&, const AgreementProblem&);
void quadrant_sums(const Context&, const QuadrantProblem&);
void transport(const Context&, const TransportProblem&);

// The instruction sets that were built and that this processor runs, slowest first.
std::vector<std::string> supported_isas();
std::string active_isa();
void select_isa(const std::string& name);
}  // namespace cpu

namespace cuda {
void cdf_forward(const Context&, const CdfProblem&, const CdfOutputs&);
void cdf_backward(const Context&, const CdfProblem&, const CdfGradients&);
void median_distance(const Context&, const MedianProblem&);
void kernel_sums(const Context&, const KernelSumProblem&);
void smmd(const Context&, const SmmdProblem&);
void row_pass(const Context&, const Rows&, const RowOutputs&);
void row_gradient(const Context&, const Rows&, const RowGradients&);
void tally(const Context&, const TallyProblem&);
void class_tally(const Context&, const ClassTallyProblem&);
}  // namespace cuda

}  // namespace fastcal
