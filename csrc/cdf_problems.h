// What Python asks of a backend about normalised CDFs. Pointers are on the backend's device.
#pragma once

#include "context.h"
#include "score_problems.h"

namespace fastcal {

constexpr int kMaxParams = 3;

// A [rows, columns] array whose columns are adjacent. `stride` counts elements.
struct Matrix {
  void* data;
  int64_t stride;
  Dtype dtype;
};

// What is made of the normalised CDFs. The order is shared with fastcal/ops/_cdf_kernels.py.
enum class Readout { kProbs, kLogProbs, kNll, kPenalty };

// It is computed in float64 if its parameters are, and otherwise in float32. Only the parameters
// and their gradients may be narrower than that.
struct CdfProblem {
  int family;
  Readout readout;
  bool raw;  // positive parameters come as logarithms, still to be bounded
  int64_t rows, classes;
  double t0;
  Matrix params[kMaxParams];
  const int64_t* labels;  // [rows], for kNll
  int64_t ignore_index;
  const void* anchors;  // [anchor_count], repeated down the rows, for kPenalty
  int64_t anchor_count;

  bool is_double() const { return params[0].dtype == Dtype::kFloat64; }
};

struct CdfOutputs {
  void* values;  // [rows, classes]; for a loss [rows], or null if only its total is wanted
  void* total;   // [1] or null: the sum of the rows' losses, times *weight
  void* weight;  // [1], with total: 1 / rows counted for a mean, otherwise 1
  bool mean;
  void* factors;  // null, or as `values` for kProbs: what shortens the CPU's backward pass
};

struct CdfGradients {
  Matrix upstream;     // [rows, classes]; for a loss [rows, 1], with stride 0 if it was reduced
  const void* weight;  // [1] or null, as the forward pass wrote it
  // Null, or what a forward pass with `factors` wrote; then `params` are contiguous and not raw,
  // and the first may be `factors` itself.
  const void *probs, *factors;
  Matrix params[kMaxParams];  // with one stride
  void* anchors;              // [rows] or null
  // `params` are as cdf_nll_with_gradient left them, so an upstream gradient of 1 changes nothing.
  bool holds_unit_gradient;
};

namespace cpu {
void cdf_forward(const Context&, const CdfProblem&, const CdfOutputs&);
void cdf_backward(const Context&, const CdfProblem&, const CdfGradients&);
// The reduced kNll, and its gradient for an upstream gradient of 1.
void cdf_nll_with_gradient(const Context&, const CdfProblem&, const CdfOutputs&,
                           const CdfGradients&);
}  // namespace cpu

namespace cuda {
void cdf_forward(const Context&, const CdfProblem&, const CdfOutputs&);
void cdf_backward(const Context&, const CdfProblem&, const CdfGradients&);
void cdf_nll_with_gradient(const Context&, const CdfProblem&, const CdfOutputs&,
                           const CdfGradients&);
}  // namespace cuda

}  // namespace fastcal
