// What every entry point is told about where it runs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace fastcal {

// Strides count elements.
struct StridedMatrix {
  const void* data;
  int64_t rows, columns, row_stride, column_stride;
};

// A stable sort of each row, which also says where each sorted key was.
struct SortCall {
  const double* keys;
  double* sorted;
  int64_t* order;
  int64_t rows, columns;
};

// A product of float16 matrices, summed and stored in float32.
struct ProductCall {
  StridedMatrix left, right;
  float* result;  // contiguous
};

struct Context {
  int threads;       // CPU: torch's thread count
  int device;        // CUDA: the tensors' device
  uintptr_t stream;  // CUDA: torch's current stream
  // CUDA: uninitialised device memory from torch, for work queued on `stream` during this call.
  std::function<void*(size_t bytes)> allocate;
  // CPU: told now and then what share of a long call is done. It may throw to stop the call.
  std::function<void(double share)> report;
  // CUDA: up to so many rows, the way with the fewest launches is the quickest.
  int64_t few_rows;
  // CUDA: torch's own routines, on parts of the memory from `allocate`. Without `multiply`, tensor
  // cores are not to be used.
  std::function<void(const SortCall&)> sort;
  std::function<void(const ProductCall&)> multiply;
};

}  // namespace fastcal
