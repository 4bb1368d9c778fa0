// The Python module. It takes addresses and sizes, and so does not link torch: one build serves
// every torch version. It trusts its only caller, fastcal/ops/, to have checked them.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <chrono>
#include <thread>
#include <tuple>

#include "backend.h"
#include "math/families.h"

namespace py = pybind11;

namespace fastcal {
namespace {

using Address = uintptr_t;
using MatrixArg = std::pair<Address, int64_t>;
// The fields of Context. `allocate` takes a byte count and gives a tensor; `report` may be None.
using ContextArg = std::tuple<int, int, uintptr_t, py::object, py::object>;
using PointsArg = std::tuple<bool, int64_t, int64_t, int64_t, Address>;
// The fields of CdfProblem, in order.
using CdfArg = std::tuple<int, int, bool, bool, int64_t, int64_t, double, std::vector<MatrixArg>,
                          Address, int64_t, Address, int64_t>;

// The data, its type, the classes and their stride, and each axis of rows as a size and a stride.
using ViewArg =
    std::tuple<Address, int, int64_t, int64_t, std::vector<std::pair<int64_t, int64_t>>>;
// The fields of Rows and of BinTotals, in order.
using RowsArg = std::tuple<ViewArg, int, bool, double, int64_t, int64_t, Address, Address, int64_t>;
using TotalsArg = std::tuple<int64_t, int64_t, int, Address>;
// Whether the fields are float64, and the address of each that is wanted.
using FieldsArg = std::pair<bool, std::vector<std::pair<int, Address>>>;

template <class T = void>
T* pointer(Address address) {
  return reinterpret_cast<T*>(address);
}

Matrix to_matrix(const MatrixArg& arg) { return {pointer(arg.first), arg.second}; }

void fill_matrices(const std::vector<MatrixArg>& args, Matrix (&matrices)[kMaxParams]) {
  if (args.size() > kMaxParams) throw py::value_error("too many parameters");
  std::transform(args.begin(), args.end(), matrices, to_matrix);
}

CdfProblem to_problem(const CdfArg& arg) {
  const auto& [family, readout, is_double, raw, rows, classes, t0, params, labels, ignore_index,
               anchors, anchor_count] = arg;
  CdfProblem problem{family,
                     Readout(readout),
                     is_double,
                     raw,
                     rows,
                     classes,
                     t0,
                     {},
                     pointer<int64_t>(labels),
                     ignore_index,
                     pointer(anchors),
                     anchor_count};
  fill_matrices(params, problem.params);
  return problem;
}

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

bool python_is_exiting() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing();
#else
  return _Py_IsFinalizing();
#endif
}

struct AtScopeEnd {
  std::function<void()> call;
  ~AtScopeEnd() { call(); }
};

// Runs an entry point without the GIL, keeping what it allocates alive until it returns.
template <class Entry, class... Args>
void run(Entry entry, const ContextArg& arg, const Args&... args) {
  std::vector<py::object> allocations;
  const auto allocate = [&](size_t bytes) {
    const py::gil_scoped_acquire locked;
    allocations.push_back(std::get<3>(arg)(bytes));
    return pointer(allocations.back().attr("data_ptr")().cast<Address>());
  };
  // An exiting Python ends a daemon thread that asks for the GIL, by an unwinding that would abort.
  const auto wait_out_exit = [began_in_exit = python_is_exiting()] {
    while (!began_in_exit && python_is_exiting())
      std::this_thread::sleep_for(std::chrono::hours(1));
  };
  const auto report = [&](double share) {
    wait_out_exit();
    // The exit may also begin while this thread waits for the GIL, here or within the callback.
    const AtScopeEnd while_locking{wait_out_exit};
    const py::gil_scoped_acquire locked;
    const AtScopeEnd while_locked{wait_out_exit};
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    if (!std::get<4>(arg).is_none()) std::get<4>(arg)(share);
  };
  const Context context{std::get<0>(arg), std::get<1>(arg), std::get<2>(arg), allocate, report};
  const py::gil_scoped_release unlocked;
  entry(context, args...);
  wait_out_exit();
}

template <auto CdfForward, auto CdfBackward, auto MedianDistance, auto KernelSums, auto Smmd>
void define_backend(py::module_ module) {
  module.def("cdf_forward", [](const ContextArg& context, const CdfArg& problem, Address values,
                               Address total, Address weight, bool mean, Address factors) {
    run(CdfForward, context, to_problem(problem),
        CdfOutputs{pointer(values), pointer(total), pointer(weight), mean, pointer(factors)});
  });
  module.def("cdf_backward", [](const ContextArg& context, const CdfArg& problem,
                                MatrixArg upstream, Address weight, Address probs, Address factors,
                                const std::vector<MatrixArg>& params, Address anchors) {
    CdfGradients gradients{
        to_matrix(upstream), pointer(weight), pointer(probs), pointer(factors), {},
        pointer(anchors)};
    fill_matrices(params, gradients.params);
    run(CdfBackward, context, to_problem(problem), gradients);
  });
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
  module.def("cdf_nll_with_gradient",
             [](const ContextArg& context, const CdfArg& problem, Address total, Address weight,
                bool mean, const std::vector<MatrixArg>& params) {
               CdfGradients gradients{};
               fill_matrices(params, gradients.params);
               run(cpu::cdf_nll_with_gradient, context, to_problem(problem),
                   CdfOutputs{nullptr, pointer(total), pointer(weight), mean, nullptr}, gradients);
             });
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
}  // namespace fastcal

PYBIND11_MODULE(FASTCAL_MODULE, module) {
  using namespace fastcal;
  define_backend<cpu::cdf_forward, cpu::cdf_backward, cpu::median_distance, cpu::kernel_sums,
                 cpu::smmd>(module.def_submodule("cpu"));
  define_score_passes<cpu::row_pass, cpu::row_gradient, cpu::tally, cpu::class_tally>(
      module.attr("cpu"));
  define_cpu_only(module.attr("cpu"));
#ifdef FASTCAL_WITH_CUDA
  define_backend<cuda::cdf_forward, cuda::cdf_backward, cuda::median_distance, cuda::kernel_sums,
                 cuda::smmd>(module.def_submodule("cuda"));
  define_score_passes<cuda::row_pass, cuda::row_gradient, cuda::tally, cuda::class_tally>(
      module.attr("cuda"));
#endif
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
