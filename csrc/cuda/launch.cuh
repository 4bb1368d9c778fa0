// Host-side plumbing. Work goes on torch's current stream, in torch's memory, and is never waited
// for, so that any call can be captured in a CUDA graph.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include "backend.h"

namespace fastcal::cuda {

constexpr int kBlock = 256;  // threads, unless a kernel says otherwise
// Blocks that keep a large GPU busy. Fixed, so that the order of a sum is the same on any device.
constexpr int64_t kFullGrid = 1024;

inline int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("fastcal: CUDA error: ") + cudaGetErrorString(status));
}

// Queues one call's work, and hands out parts of its one allocation. Get one from `queue`.
class Launcher {
 public:
  // What is allocated while this lives may be handed out again afterwards, to work queued later.
  class Scratch {
   public:
    explicit Scratch(const Launcher& launcher) : launcher_(launcher), used_(launcher.used_) {}
    ~Scratch() { launcher_.used_ = used_; }

   private:
    const Launcher& launcher_;
    const size_t used_;
  };

  template <class T>
  T* allocate(int64_t count) const {
    constexpr int64_t kAlignment = 256;
    const uintptr_t address = memory_ + used_;
    used_ += ceil_div(count * sizeof(T), kAlignment) * kAlignment;
    most_used_ = std::max(most_used_, used_);
    return reinterpret_cast<T*>(address);
  }

  template <class T>
  T* zero(T* memory, int64_t count = 1) const {
    if (!is_rehearsal_) check(cudaMemsetAsync(memory, 0, count * sizeof(T), stream()));
    return memory;
  }

  // The kernel finds its `shared_bytes` at dynamic_shared().
  template <class Args>
  void launch(void (*kernel)(Args), int64_t blocks, Args args, int threads = kBlock,
              int shared_bytes = 0) const {
    if (is_rehearsal_) return;
    if (shared_bytes > 0) {  // Asking for all there is keeps one host thread from undoing another.
      check(cudaFuncSetAttribute(symbol(kernel), cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 shared_limit(kernel)));
    }
    void* pointers[] = {&args};
    check(cudaLaunchKernel(symbol(kernel), dim3(unsigned(blocks)), dim3(threads), pointers,
                           shared_bytes, stream()));
  }

  void sort(const SortCall& call) const {
    if (!is_rehearsal_) context_.sort(call);
  }

  void multiply(const ProductCall& call) const {
    if (!is_rehearsal_) context_.multiply(call);
  }

  bool allows_tensor_cores() const { return bool(context_.multiply); }
  int64_t few_rows() const { return context_.few_rows; }

  // The most dynamic shared memory that a block of this kernel may ask for.
  template <class Args>
  int shared_limit(void (*kernel)(Args)) const {
    int bytes = 0;
    check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, context_.device));
    return bytes - int(attributes_of(kernel).sharedSizeBytes);
  }

  // The architecture that this device's copy of a kernel was compiled for, such as 80 for sm_80.
  template <class Args>
  int architecture_of(void (*kernel)(Args)) const {
    return attributes_of(kernel).ptxVersion;
  }

  // Calls work(launcher) twice. Asking Python for memory costs as much as a launch, so the first
  // is a rehearsal that queues nothing and adds up what the second will allocate.
  template <class Work>
  static void queue(const Context& context, Work work) {
    Launcher launcher(context);
    work(std::as_const(launcher));
    if (launcher.most_used_) launcher.memory_ = uintptr_t(context.allocate(launcher.most_used_));
    launcher.used_ = 0;
    launcher.is_rehearsal_ = false;
    work(std::as_const(launcher));
  }

 private:
  // The context's device is current while a launcher lives.
  explicit Launcher(const Context& context) : context_(context) {
    check(cudaGetDevice(&previous_));
    check(cudaSetDevice(context.device));
  }
  ~Launcher() {
    if (previous_ != context_.device) cudaSetDevice(previous_);
  }
  Launcher(const Launcher&) = delete;

  cudaStream_t stream() const { return reinterpret_cast<cudaStream_t>(context_.stream); }

  // Up to CUDA 12.4 the runtime takes only an untyped pointer. The emulator needs the type.
  template <class Args>
  static auto symbol(void (*kernel)(Args)) {
#ifdef __CUDACC__
    return reinterpret_cast<const void*>(kernel);
#else
    return kernel;
#endif
  }

  template <class Args>
  static cudaFuncAttributes attributes_of(void (*kernel)(Args)) {
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, symbol(kernel)));
    return attributes;
  }

  const Context& context_;
  int previous_;
  bool is_rehearsal_ = true;
  uintptr_t memory_ = 256;  // not null in the rehearsal either, so that both take the same branches
  mutable size_t used_ = 0, most_used_ = 0;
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
