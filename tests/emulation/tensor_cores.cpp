#include <cuda_runtime.h>
#include <tensor_cores.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace fastcal::cuda {
namespace {

constexpr int kWarp = 32, kMaxThreads = 1024, kRun = 8;

float half_of(unsigned word, int which) { return widen(Float16{uint16_t(word >> 16 * which)}); }

// Adds a run of products as an A100 does, by Fasi, Higham, Mikaitis and Pranesh, "Numerical
// behavior of NVIDIA tensor cores": each is cut to 25 bits of the largest, and the sum is cut
// to 24. Later GPUs keep more.
float add_products(float sum, const float* a, const float* b) {
  float terms[kRun + 1] = {sum}, largest = std::abs(sum);
  for (int k = 0; k < kRun; ++k) largest = std::max(largest, std::abs(terms[k + 1] = a[k] * b[k]));
  const double unit = bit_cast<float>(bit_cast<uint32_t>(largest) & 0x7f800000) * 0x1p-24;
  double total = 0;
  for (const float term : terms)
    total += unit > 0 && is_finite(term / unit) ? int64_t(term / unit) * unit : term;
  return float(bit_cast<double>(bit_cast<uint64_t>(total) >> 29 << 29));
}

// Shows each lane what all the warp's lanes brought. Two sets alternate, as in the scheduler.
template <class T>
const T* from_all_lanes(const T& own) {
  static T sets[2][kMaxThreads];
  static bool turns[kMaxThreads];
  T* set = sets[turns[threadIdx.x] ^= 1];
  set[threadIdx.x] = own;
  emulation::exchange(emulation::Scope::kWarp, 0);
  return set + threadIdx.x / kWarp * kWarp;
}

void require_aligned(const void* address) {
  emulation::require(uintptr_t(address) % 16 == 0, "an address is not aligned to 16 bytes");
}

struct Copy {
  void* to;
  const void* from;
};
std::vector<Copy> copies[kMaxThreads];

}  // namespace

void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  struct Operands {
    float a[4][2], b[2][2];
  } own;
  for (int which = 0; which < 2; ++which) {
    for (int word = 0; word < 4; ++word) own.a[word][which] = half_of(a[word], which);
    own.b[0][which] = half_of(b0, which), own.b[1][which] = half_of(b1, which);
  }
  const Operands* lanes = from_all_lanes(own);
  const int lane = threadIdx.x % kWarp;
  for (int i = 0; i < 4; ++i) {
    const int row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;
    float left[16], right[16];
    for (int k = 0; k < 16; ++k) {
      left[k] = lanes[row % 8 * 4 + k % 8 / 2].a[row / 8 + k / 8 * 2][k % 2];
      right[k] = lanes[column * 4 + k % 8 / 2].b[k / 8][k % 2];
    }
    for (int k = 0; k < 16; k += kRun) sums[i] = add_products(sums[i], left + k, right + k);
  }
}

void load_matrices(unsigned (&to)[4], const Float16* row, bool transposed) {
  struct Row {
    Float16 at[8];
  } own;
  require_aligned(row);
  std::memcpy(&own, row, sizeof own);
  const Row* rows = from_all_lanes(own);
  const int major = threadIdx.x % kWarp / 4, minor = threadIdx.x % 4 * 2;
  for (int matrix = 0; matrix < 4; ++matrix, rows += 8) {
    const auto at = [&](int i) { return transposed ? rows[i].at[major] : rows[major].at[i]; };
    to[matrix] = at(minor).bits | unsigned(at(minor + 1).bits) << 16;
  }
}

void copy_async(void* to, const void* from) {
  require_aligned(to), require_aligned(from);
  std::memset(to, 0xff, 16);
  copies[threadIdx.x].push_back({to, from});
}

void wait_for_copies() {
  for (const Copy& copy : copies[threadIdx.x]) std::memcpy(copy.to, copy.from, 16);
  copies[threadIdx.x].clear();
}

unsigned to_halves(float first, float second) {
  return narrow<Float16>(first).bits | unsigned(narrow<Float16>(second).bits) << 16;
}

unsigned add_halves(unsigned a, unsigned b) {
  return to_halves(half_of(a, 0) + half_of(b, 0), half_of(a, 1) + half_of(b, 1));
}

// The vendor's product of float16 matrices, as one pass of the same additions. Tests call it
// through ctypes, with left [rows, depth] and right [columns, depth] widened.
extern "C" [[gnu::visibility("default")]] void emulated_product(const float* left,
                                                                const float* right, float* result,
                                                                int rows, int columns, int depth) {
  for (int i = 0; i < rows * columns; ++i) {
    result[i] = 0;
    for (int k = 0; k < depth; k += kRun) {
      result[i] =
          add_products(result[i], left + i / columns * depth + k, right + i % columns * depth + k);
    }
  }
}

}  // namespace fastcal::cuda
