// The functions behind fastcal/ops/_cdf_kernels.py.
#pragma once

#include "cdf_problems.h"
#include "python/call.h"

namespace fastcal::python {

using MatrixArg = std::tuple<Address, int64_t, int>;
// The fields of CdfProblem, in order.
using CdfArg = std::tuple<int, int, bool, int64_t, int64_t, double, std::vector<MatrixArg>, Address,
                          int64_t, Address, int64_t>;

inline Matrix to_matrix(const MatrixArg& arg) {
  const auto& [data, stride, dtype] = arg;
  return {pointer(data), stride, Dtype(dtype)};
}

inline void fill_matrices(const std::vector<MatrixArg>& args, Matrix (&matrices)[kMaxParams]) {
  if (args.size() > kMaxParams) throw py::value_error("too many parameters");
  std::transform(args.begin(), args.end(), matrices, to_matrix);
}

inline CdfProblem to_problem(const CdfArg& arg) {
  const auto& [family, readout, raw, rows, classes, t0, params, labels, ignore_index, anchors,
               anchor_count] = arg;
  CdfProblem problem{
      family,       Readout(readout), raw,         rows, classes, t0, {}, pointer<int64_t>(labels),
      ignore_index, pointer(anchors), anchor_count};
  fill_matrices(params, problem.params);
  return problem;
}

template <auto CdfForward, auto CdfBackward, auto CdfNllWithGradient>
void define_cdf_backend(py::module_ module) {
  module.def("cdf_forward", [](const ContextArg& context, const CdfArg& problem, Address values,
                               Address total, Address weight, bool mean, Address factors) {
    run(CdfForward, context, to_problem(problem),
        CdfOutputs{pointer(values), pointer(total), pointer(weight), mean, pointer(factors)});
  });
  module.def("cdf_backward",
             [](const ContextArg& context, const CdfArg& problem, MatrixArg upstream,
                Address weight, Address probs, Address factors,
                const std::vector<MatrixArg>& params, Address anchors, bool holds_unit_gradient) {
               CdfGradients gradients{
                   to_matrix(upstream), pointer(weight),    pointer(probs), pointer(factors), {},
                   pointer(anchors),    holds_unit_gradient};
               fill_matrices(params, gradients.params);
               run(CdfBackward, context, to_problem(problem), gradients);
             });
  module.def("cdf_nll_with_gradient",
             [](const ContextArg& context, const CdfArg& problem, Address total, Address weight,
                bool mean, const std::vector<MatrixArg>& params) {
               CdfGradients gradients{};
               fill_matrices(params, gradients.params);
               run(CdfNllWithGradient, context, to_problem(problem),
                   CdfOutputs{nullptr, pointer(total), pointer(weight), mean, nullptr}, gradients);
             });
}

inline void define_cdf(py::module_ root) {
  define_cdf_backend<cpu::cdf_forward, cpu::cdf_backward, cpu::cdf_nll_with_gradient>(
      root.attr("cpu"));
#ifdef FASTCAL_WITH_CUDA
  define_cdf_backend<cuda::cdf_forward, cuda::cdf_backward, cuda::cdf_nll_with_gradient>(
      root.attr("cuda"));
#endif
}

}  // namespace fastcal::python
