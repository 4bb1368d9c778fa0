// The Python module. It takes addresses and sizes, and so does not link torch: one build serves
// every torch version. It trusts its only caller, fastcal/ops/, to have checked them.
#include "backend.h"
#include "math/families.h"
#include "python/call.h"
#include "python/cdf.h"
#include "python/scores.h"

namespace fastcal::python {
namespace {

using PointsArg = std::tuple<bool, int64_t, int64_t, int64_t, Address>;

PointBatch to_points(const PointsArg& arg) {
  const auto& [is_double, batch, count, dim, values] = arg;
  return {is_double, batch, count, dim, pointer(values)};
}

template <auto MedianDistance, auto KernelSums, auto Smmd, auto Agreement>
void define_pair_sums(py::module_ module) {
  module.def("median_distance",
             [](const ContextArg& context, const PointsArg& points, int distance, Address medians) {
               run(MedianDistance, context,
                   MedianProblem{to_points(points), Distance(distance), pointer<double>(medians)});
             });
  module.def("kernel_sums", [](const ContextArg& context, const PointsArg& points, Address values,
                               int kernel, Address bandwidths, Address totals, Address smoothed) {
    run(KernelSums, context,
        KernelSumProblem{to_points(points), pointer(values), Kernel(kernel),
                         pointer<double>(bandwidths), pointer<PairTotals>(totals),
                         pointer<double>(smoothed)});
  });
  module.def("smmd", [](const ContextArg& context, int dtype, int64_t rows, int64_t classes,
                        Address probs, Address labels, Address targets, int64_t ignore_index,
                        int level, int kernel, Address bandwidth, Address loss, Address gradient) {
    run(Smmd, context,
        SmmdProblem{Dtype(dtype), rows, classes, pointer(probs), pointer<int64_t>(labels),
                    pointer(targets), ignore_index, Level(level), Kernel(kernel),
                    pointer<double>(bandwidth), pointer(loss), pointer(gradient)});
  });
  module.def("agreement", [](const ContextArg& context, bool is_double, int64_t count, int64_t dim,
                             int64_t draws, Address points, Address labels, int kernel,
                             double bandwidth, Address sums) {
    run(Agreement, context,
        AgreementProblem{is_double, count, dim, draws, pointer(points), pointer<int32_t>(labels),
                         Kernel(kernel), bandwidth, pointer<double>(sums)});
  });
}

void define_cpu_only(py::module_ module) {
  module.def("quadrant_sums", [](const ContextArg& context, int64_t features, int64_t bins,
                                 Address above, Address residuals, Address weights,
                                 Address bin_ends, Address gaps, Address sizes) {
    run(cpu::quadrant_sums, context,
        QuadrantProblem{features, bins, pointer<uint8_t>(above), pointer<double>(residuals),
                        pointer<double>(weights), pointer<int64_t>(bin_ends), pointer<double>(gaps),
                        pointer<double>(sizes)});
  });
  module.def("transport", [](const ContextArg& context, int64_t rows, int64_t cells, Address costs,
                             Address weights, int64_t max_paths, Address duals, Address starts) {
    run(cpu::transport, context,
        TransportProblem{rows, cells, pointer<double>(costs), pointer<double>(weights), max_paths,
                         pointer<double>(duals), pointer<int64_t>(starts)});
  });
}

#ifdef FASTCAL_WITH_CUDA
void define_cuda_only(py::module_ module) {
  using Word = std::pair<uint64_t, uint64_t>;
  module.def("uniform", [](const ContextArg& context, Word state, Word increment, int64_t count,
                           Address values) {
    run(cuda::uniform, context,
        UniformProblem{{state.first, state.second},
                       {increment.first, increment.second},
                       count,
                       pointer<double>(values)});
  });
}
#endif

}  // namespace
}  // namespace fastcal::python

PYBIND11_MODULE(FASTCAL_MODULE, module) {
  using namespace fastcal;
  using namespace fastcal::python;
  define_pair_sums<cpu::median_distance, cpu::kernel_sums, cpu::smmd, cpu::agreement>(
      module.def_submodule("cpu"));
  define_cpu_only(module.attr("cpu"));
#ifdef FASTCAL_WITH_CUDA
  define_pair_sums<cuda::median_distance, cuda::kernel_sums, cuda::smmd, cuda::agreement>(
      module.def_submodule("cuda"));
  define_cuda_only(module.attr("cuda"));
#endif
  define_cdf(module);
  define_scores(module);
  module.def("supported_isas", cpu::supported_isas);
  module.def("active_isa", cpu::active_isa);
  module.def("select_isa", cpu::select_isa);
  module.attr("families") =
      std::vector<std::string>(Families::kNames, Families::kNames + Families::kCount);
#ifdef _OPENMP
  module.attr("openmp") = true;
#else
  module.attr("openmp") = false;
#endif
  module.attr("compiler") = FASTCAL_COMPILER;
  module.attr("cuda_version") = FASTCAL_CUDA_VERSION;
  module.attr("cuda_architectures") = FASTCAL_CUDA_ARCHITECTURES;
  module.attr("why_no_cuda") = FASTCAL_WHY_NO_CUDA;
  module.attr("source_digest") = FASTCAL_SOURCE_DIGEST;
}
