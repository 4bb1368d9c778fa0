// The Python module. It takes addresses and sizes, and so does not link torch: one build serves
// every torch version. It trusts its only caller, fastcal/ops/, to have checked them.
#include "backend.h"
#include "math/families.h"
#include "python/call.h"
#include "python/cdf.h"

namespace fastcal::python {
namespace {

using PointsArg = std::tuple<bool, int64_t, int64_t, int64_t, Address>;

// The data, its type, the classes and their stride, and each axis of rows as a size and a stride.
using ViewArg =
    std::tuple<Address, int, int64_t, int64_t, std::vector<std::pair<int64_t, int64_t>>>;
// The fields of Rows and of BinTotals, in order.
using RowsArg = std::tuple<ViewArg, int, bool, double, int64_t, int64_t, Address, Address, int64_t>;
using TotalsArg = std::tuple<int64_t, int64_t, int, Address>;
// Whether the fields are float64, and the address of each that is wanted.
using FieldsArg = std::pair<bool, std::vector<std::pair<int, Address>>>;

PointBatch to_points(const PointsArg& arg) {
  const auto& [is_double, batch, count, dim, values] = arg;
  return {is_double, batch, count, dim, pointer(values)};
}

ScoreView to_view(const ViewArg& arg) {
  const auto& [data, dtype, classes, class_stride, axes] = arg;
  if (axes.empty() || axes.size() > kMaxRowAxes) throw py::value_error("too many axes, or none");
  ScoreView view{pointer(data), Dtype(dtype), classes, class_stride, int(axes.size()), {}, {}};
  for (int axis = 0; axis < view.axes; ++axis) {
    std::tie(view.sizes[axis], view.strides[axis]) = axes[axis];
  }
  return view;
}

Rows to_rows(const RowsArg& arg) {
  const auto& [view, reading, positive_only, inverse_temperature, count, first, index, labels,
               ignore_index] = arg;
  return {to_view(view),
          Reading(reading),
          positive_only,
          inverse_temperature,
          count,
          first,
          pointer<int64_t>(index),
          pointer<int64_t>(labels),
          ignore_index};
}

RowOutputs to_fields(const FieldsArg& arg) {
  RowOutputs outputs{arg.first, {}};
  for (const auto& [field, address] : arg.second) outputs.fields[field] = pointer(address);
  return outputs;
}

BinTotals to_totals(const TotalsArg& arg) {
  const auto& [sets, bins, fields, sums] = arg;
  return {sets, bins, fields, pointer<double>(sums)};
}

template <auto MedianDistance, auto KernelSums, auto Smmd>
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
  module.def("smmd", [](const ContextArg& context, bool is_double, int64_t rows, int64_t classes,
                        Address probs, Address labels, int64_t ignore_index, int level, int kernel,
                        Address bandwidth, Address loss, Address gradient) {
    run(Smmd, context,
        SmmdProblem{is_double, rows, classes, pointer(probs), pointer<int64_t>(labels),
                    ignore_index, Level(level), Kernel(kernel), pointer<double>(bandwidth),
                    pointer(loss), pointer(gradient)});
  });
}

template <auto RowPass, auto RowGradient, auto Tally, auto ClassTally>
void define_score_passes(py::module_ module) {
  module.def("row_pass",
             [](const ContextArg& context, const RowsArg& rows, const FieldsArg& fields) {
               run(RowPass, context, to_rows(rows), to_fields(fields));
             });
  module.def("row_gradient",
             [](const ContextArg& context, const RowsArg& rows, const FieldsArg& saved,
                const FieldsArg& upstream, const ViewArg& gradient) {
               run(RowGradient, context, to_rows(rows),
                   RowGradients{to_fields(saved), to_fields(upstream), to_view(gradient)});
             });
  module.def("tally", [](const ContextArg& context, int64_t count, Address forecasts,
                         Address outcomes, Address weights, Address sets, const TotalsArg& totals) {
    run(Tally, context,
        TallyProblem{count, pointer<double>(forecasts), pointer<uint8_t>(outcomes),
                     pointer<double>(weights), pointer<int64_t>(sets), to_totals(totals)});
  });
  module.def("class_tally", [](const ContextArg& context, const RowsArg& rows, Address maximum,
                               Address confidence, Address weights, const TotalsArg& totals) {
    run(ClassTally, context,
        ClassTallyProblem{to_rows(rows), pointer<double>(maximum), pointer<double>(confidence),
                          pointer<double>(weights), to_totals(totals)});
  });
}

void define_cpu_only(py::module_ module) {
  module.def("agreement", [](const ContextArg& context, bool is_double, int64_t count, int64_t dim,
                             int64_t draws, Address points, Address labels, int kernel,
                             double bandwidth, Address sums) {
    run(cpu::agreement, context,
        AgreementProblem{is_double, count, dim, draws, pointer(points), pointer<int32_t>(labels),
                         Kernel(kernel), bandwidth, pointer<double>(sums)});
  });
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

}  // namespace
}  // namespace fastcal::python

PYBIND11_MODULE(FASTCAL_MODULE, module) {
  using namespace fastcal;
  using namespace fastcal::python;
  define_pair_sums<cpu::median_distance, cpu::kernel_sums, cpu::smmd>(module.def_submodule("cpu"));
  define_score_passes<cpu::row_pass, cpu::row_gradient, cpu::tally, cpu::class_tally>(
      module.attr("cpu"));
  define_cpu_only(module.attr("cpu"));
#ifdef FASTCAL_WITH_CUDA
  define_pair_sums<cuda::median_distance, cuda::kernel_sums, cuda::smmd>(
      module.def_submodule("cuda"));
  define_score_passes<cuda::row_pass, cuda::row_gradient, cuda::tally, cuda::class_tally>(
      module.attr("cuda"));
#endif
  define_cdf(module);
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
  module.attr("source_digest") = FASTCAL_SOURCE_DIGEST;
}
