// Calls an entry point from Python.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <chrono>
#include <thread>
#include <tuple>

#include "context.h"

namespace fastcal::python {

namespace py = pybind11;

using Address = uintptr_t;
// The fields of Context. `allocate` takes a byte count and gives a tensor. `report` and `multiply`
// may be None.
using ContextArg =
    std::tuple<int, int, uintptr_t, py::object, py::object, int64_t, py::object, py::object>;

template <class T = void>
T* pointer(Address address) {
  return reinterpret_cast<T*>(address);
}

inline auto to_tuple(const StridedMatrix& matrix) {
  return std::tuple(Address(matrix.data), std::pair(matrix.rows, matrix.columns),
                    std::pair(matrix.row_stride, matrix.column_stride));
}

inline bool python_is_exiting() {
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
  Context context{std::get<0>(arg),
                  std::get<1>(arg),
                  std::get<2>(arg),
                  allocate,
                  report,
                  std::get<5>(arg),
                  {},
                  {}};
  context.sort = [&](const SortCall& call) {
    const py::gil_scoped_acquire locked;
    std::get<6>(arg)(allocations.back(), Address(call.keys), Address(call.sorted),
                     Address(call.order), call.rows, call.columns);
  };
  if (!std::get<7>(arg).is_none()) {
    context.multiply = [&](const ProductCall& call) {
      const py::gil_scoped_acquire locked;
      std::get<7>(arg)(allocations.back(), to_tuple(call.left), to_tuple(call.right),
                       Address(call.result));
    };
  }
  const py::gil_scoped_release unlocked;
  entry(context, args...);
  wait_out_exit();
}

}  // namespace fastcal::python
