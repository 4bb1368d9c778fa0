// Stands in for CUDA's header, so that a host compiler can build and run the kernels.
//
// It shows wrong indexing, missing or divergent barriers and, with sanitizers, stray or misaligned
// accesses. It cannot show speed, races between blocks, missing atomics or stream behaviour.
#pragma once

#include <math.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

#include "intrinsics.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one after another

struct dim3 {
  unsigned x;
  explicit dim3(unsigned x = 1) : x(x) {}
};
inline dim3 threadIdx, blockIdx, blockDim, gridDim;

// Tests reach these through ctypes. The first counts kernels and memsets, and the others describe
// the device, which starts as an H100.
extern "C" {
[[gnu::visibility("default")]] extern int64_t emulated_launches;
[[gnu::visibility("default")]] extern int emulated_architecture, emulated_shared_limit;
}

namespace emulation {

enum class Scope { kWarp, kBlock };

inline void* dynamic_shared;

// Waits for the other threads in scope, and gives what each of them brought.
const uint64_t* exchange(Scope scope, uint64_t value);
bool any(Scope scope, bool value);
void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes,
              const std::function<void()>& kernel);
void require(bool condition, const char* otherwise);

}  // namespace emulation

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
inline uint4 __ldg(const uint4* source) { return *source; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return unsigned((uint64_t{high} << 32 | low) >> shift % 32);
}
inline int __ffs(int bits) { return __builtin_ffs(bits); }

inline void __syncthreads() { emulation::exchange(emulation::Scope::kBlock, 0); }
inline bool __syncthreads_or(bool value) { return emulation::any(emulation::Scope::kBlock, value); }
inline void __threadfence() {}

inline bool __any_sync(unsigned mask, bool value) {
  emulation::require(mask == ~0u, "only whole warps are emulated");
  return emulation::any(emulation::Scope::kWarp, value);
}

inline unsigned __ballot_sync(unsigned mask, bool value) {
  emulation::require(mask == ~0u, "only whole warps are emulated");
  const uint64_t* values = emulation::exchange(emulation::Scope::kWarp, value);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(values[lane]) << lane;
  return bits;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  static_assert(sizeof(T) <= sizeof(uint64_t));
  emulation::require(mask == ~0u && distance < 32, "only whole warps are emulated");
  uint64_t word = 0;
  std::memcpy(&word, &value, sizeof value);
  const uint64_t* words = emulation::exchange(emulation::Scope::kWarp, word);
  std::memcpy(&value, &words[(threadIdx.x % 32) ^ distance], sizeof value);
  return value;
}

template <class T>
T atomicAdd(T* target, T value) {
  static_assert(T(0.5) == 0, "float atomics would make results depend on timing");
  return (*target += value) - value;
}

inline void atomicMax(unsigned* target, unsigned value) {
  if (value > *target) *target = value;
}

template <class T>
T atomicExch(T* target, T value) {
  return std::exchange(*target, value);
}

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };
using cudaStream_t = struct Stream*;

inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration argument"; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}
inline cudaError_t cudaMemsetAsync(void* memory, int byte, size_t size, cudaStream_t) {
  ++emulated_launches;
  std::memset(memory, byte, size);
  return cudaSuccess;
}

enum cudaDeviceAttr { cudaDevAttrMaxSharedMemoryPerBlockOptin };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
struct cudaFuncAttributes {
  int ptxVersion;
  size_t sharedSizeBytes;
};

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = emulated_shared_limit;
  return cudaSuccess;
}

template <class Args>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (*)(Args)) {
  *attributes = {emulated_architecture, 0};
  return cudaSuccess;
}

template <class Args>
cudaError_t cudaFuncSetAttribute(void (*)(Args), cudaFuncAttribute, int) {
  return cudaSuccess;
}

template <class Args>
cudaError_t cudaLaunchKernel(void (*kernel)(Args), dim3 grid, dim3 block, void** args,
                             size_t shared_bytes, cudaStream_t) {
  if (grid.x == 0 || grid.x >> 31 || block.x == 0 || block.x > 1024 ||
      shared_bytes > size_t(emulated_shared_limit)) {
    return cudaErrorInvalidConfiguration;
  }
  ++emulated_launches;
  emulation::run_grid(grid.x, block.x, shared_bytes, [&] { kernel(*static_cast<Args*>(args[0])); });
  return cudaSuccess;
}
