// The functions behind the passes over scores in fastcal/ops/.
#pragma once

#include "python/call.h"
#include "score_problems.h"

namespace fastcal::python {

// The data, its type, the classes and their stride, and each axis of rows as a size and a stride.
using ViewArg =
    std::tuple<Address, int, int64_t, int64_t, std::vector<std::pair<int64_t, int64_t>>>;
// The fields of ClassSpan, of Rows and of BinTotals, in order.
using SpanArg = std::tuple<int64_t, int64_t, Address>;
using RowsArg =
    std::tuple<ViewArg, int, bool, double, int64_t, int64_t, Address, Address, int64_t, SpanArg>;
using TotalsArg = std::tuple<int64_t, int64_t, int, Address>;
// Whether the fields are float64, and the address of each that is wanted.
using FieldsArg = std::pair<bool, std::vector<std::pair<int, Address>>>;

inline ScoreView to_view(const ViewArg& arg) {
  const auto& [data, dtype, classes, class_stride, axes] = arg;
  if (axes.empty() || axes.size() > kMaxRowAxes) throw py::value_error("too many axes, or none");
  ScoreView view{pointer(data), Dtype(dtype), classes, class_stride, int(axes.size()), {}, {}};
  for (int axis = 0; axis < view.axes; ++axis) {
    std::tie(view.sizes[axis], view.strides[axis]) = axes[axis];
  }
  return view;
}

inline Rows to_rows(const RowsArg& arg) {
  const auto& [view, reading, positive_only, inverse_temperature, count, first, index, labels,
               ignore_index, span] = arg;
  const auto& [first_class, classes, carried] = span;
  return {to_view(view),
          Reading(reading),
          positive_only,
          inverse_temperature,
          count,
          first,
          pointer<int64_t>(index),
          pointer<int64_t>(labels),
          ignore_index,
          {first_class, classes, pointer<CarriedRow>(carried)}};
}

inline RowOutputs to_fields(const FieldsArg& arg) {
  RowOutputs outputs{arg.first, {}};
  for (const auto& [field, address] : arg.second) outputs.fields[field] = pointer(address);
  return outputs;
}

inline BinTotals to_totals(const TotalsArg& arg) {
  const auto& [sets, bins, fields, sums] = arg;
  return {sets, bins, fields, pointer<double>(sums)};
}

template <auto RowPass, auto RowGradient, auto RowLadder, auto Tally, auto ClassTally>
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
  module.def("row_ladder", [](const ContextArg& context, const RowsArg& rows, Address maximum,
                              Address predicted, Address weights, int64_t splits, Address sums) {
    run(RowLadder, context,
        LadderProblem{to_rows(rows), pointer<double>(maximum), pointer<double>(predicted),
                      pointer<double>(weights), splits, pointer<double>(sums)});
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

inline void define_scores(py::module_ root) {
  define_score_passes<cpu::row_pass, cpu::row_gradient, cpu::row_ladder, cpu::tally,
                      cpu::class_tally>(root.attr("cpu"));
#ifdef FASTCAL_WITH_CUDA
  define_score_passes<cuda::row_pass, cuda::row_gradient, cuda::row_ladder, cuda::tally,
                      cuda::class_tally>(root.attr("cuda"));
#endif
}

}  // namespace fastcal::python
