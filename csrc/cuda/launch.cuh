// Host-side plumbing. Work goes on torch's current stream, in torch's memory, and is never waited
// for, so that any call can be captured in a CUDA graph.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "backend.h"

namespace fastcal::cuda {

constexpr int kBlock = 256;  // threads, unless a kernel says otherwise
// Blocks that keep a large GPU busy. Fixed, so that the order of a sum is the same on any device.
constexpr int64_t kFullGrid = 1024;

inline int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("fastcal: CUDA error: ") + cudaGetErrorString(status));
  }
}

// Makes the context's device current while it lives.
class Launcher {
 public:
  explicit Launcher(const Context& context)
      : context_(context), stream_(reinterpret_cast<cudaStream_t>(context.stream)) {
    check(cudaGetDevice(&previous_));
    check(cudaSetDevice(context.device));
  }
  ~Launcher() {
    if (previous_ != context_.device) cudaSetDevice(previous_);
  }
  Launcher(const Launcher&) = delete;

  // A call into Python, as dear as a launch: arrays of one type share an allocation.
  template <class T>
  T* allocate(int64_t count) const {
    return static_cast<T*>(context_.allocate(count * sizeof(T)));
  }

  template <class T>
  T* zero(T* memory, int64_t count = 1) const {
    check(cudaMemsetAsync(memory, 0, count * sizeof(T), stream_));
    return memory;
  }

  template <class Args>
  void launch(void (*kernel)(Args), int64_t blocks, Args args, int threads = kBlock) const {
    void* pointers[] = {&args};
    check(cudaLaunchKernel(kernel, dim3(unsigned(blocks)), dim3(threads), pointers, 0, stream_));
  }

 private:
  const Context& context_;
  cudaStream_t stream_;
  int previous_;
};

// A build for tests sets this low, so that small inputs take a block round its loop again.
#ifndef FASTCAL_GRID_LIMIT
#define FASTCAL_GRID_LIMIT INT32_MAX
#endif

// Blocks for a grid-stride loop over `tasks`.
inline int64_t grid_for(int64_t tasks, int64_t most) {
  return std::clamp<int64_t>(tasks, 1, std::min<int64_t>(most, FASTCAL_GRID_LIMIT));
}

}  // namespace fastcal::cuda
