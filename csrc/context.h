// What every entry point is told about where it runs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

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

}  // namespace fastcal
