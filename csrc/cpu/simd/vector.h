// The vector type of the instruction set being compiled, and the few operations that GCC's and
// Clang's vector extensions do not spell well.
#pragma once

#if defined(__SSE2__)
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // GCC 12 warns of its own AVX-512 header
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#include "math/number.h"

#if defined(__AVX512DQ__) && FASTCAL_VECTOR_BYTES == 64
#define FASTCAL_X86(name) _mm512_##name
#elif defined(__AVX2__) && FASTCAL_VECTOR_BYTES == 32
#define FASTCAL_X86(name) _mm256_##name
#elif defined(__SSE2__) && FASTCAL_VECTOR_BYTES == 16
#define FASTCAL_X86(name) _mm_##name
#endif

// For loops that every family and readout shares. A copy in each would double the time to build.
#define FASTCAL_APART __attribute__((noinline))

namespace fastcal::cpu::FASTCAL_ISA {

constexpr int kVectorBytes = FASTCAL_VECTOR_BYTES;

template <class T, int Bytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));
};
template <class T>
using Vec = typename VectorOf<T, kVectorBytes>::Type;
template <class T>
using Mask = decltype(Vec<T>{} < Vec<T>{});  // -1 or 0 in each lane
template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

}  // namespace fastcal::cpu::FASTCAL_ISA

namespace fastcal {
template <>
struct Number<cpu::FASTCAL_ISA::Vec<float>> {
  using Scalar = float;
  using Bits = cpu::FASTCAL_ISA::Vec<uint32_t>;
};
template <>
struct Number<cpu::FASTCAL_ISA::Vec<double>> {
  using Scalar = double;
  using Bits = cpu::FASTCAL_ISA::Vec<uint64_t>;
};

// Given a constant bound, GCC would compare and blend.
#ifdef FASTCAL_X86
#define FASTCAL_BOUND(name, T, instruction)                                      \
  template <>                                                                    \
  FASTCAL_INLINE cpu::FASTCAL_ISA::Vec<T> name(cpu::FASTCAL_ISA::Vec<T> x,       \
                                               cpu::FASTCAL_ISA::Vec<T> bound) { \
    return FASTCAL_X86(instruction)(bound, x);                                   \
  }
FASTCAL_BOUND(at_least, float, max_ps)
FASTCAL_BOUND(at_least, double, max_pd)
FASTCAL_BOUND(at_most, float, min_ps)
FASTCAL_BOUND(at_most, double, min_pd)
#endif

#ifdef FASTCAL_X86
#define FASTCAL_ROOT(T, instruction, function) x = FASTCAL_X86(instruction)(x)
#else
#define FASTCAL_ROOT(T, instruction, function) \
  for (int lane = 0; lane < cpu::FASTCAL_ISA::kLanes<T>; ++lane) x[lane] = function(x[lane])
#endif
template <>
FASTCAL_INLINE cpu::FASTCAL_ISA::Vec<float> square_root(cpu::FASTCAL_ISA::Vec<float> x) {
  FASTCAL_ROOT(float, sqrt_ps, __builtin_sqrtf);
  return x;
}
template <>
FASTCAL_INLINE cpu::FASTCAL_ISA::Vec<double> square_root(cpu::FASTCAL_ISA::Vec<double> x) {
  FASTCAL_ROOT(double, sqrt_pd, __builtin_sqrt);
  return x;
}

// A divider takes twice as long over 16 lanes as over 8, so AVX-512 would gain nothing in a loop
// that divides. An estimate and one Newton step are as exact, but give NaN for 0 and infinity.
#if FASTCAL_VECTOR_BYTES == 64
template <>
FASTCAL_INLINE cpu::FASTCAL_ISA::Vec<float> reciprocal(cpu::FASTCAL_ISA::Vec<float> x) {
  using V = cpu::FASTCAL_ISA::Vec<float>;
#ifdef FASTCAL_X86
  const V estimate = _mm512_rcp14_ps(x);
#else
  const V estimate = V(BitsOf<V>(1.0f / x) & ~0x1ffu);  // as few bits, for the emulated build
#endif
  return (1.0f - x * estimate) * estimate + estimate;
}
template <>
FASTCAL_INLINE cpu::FASTCAL_ISA::Vec<float> quotient(cpu::FASTCAL_ISA::Vec<float> x,
                                                     cpu::FASTCAL_ISA::Vec<float> y) {
  return x * reciprocal(y);
}
#endif
}  // namespace fastcal

namespace fastcal::cpu::FASTCAL_ISA {

template <class T>
FASTCAL_INLINE Vec<T> load(const T* from) {
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  return *reinterpret_cast<const Unaligned*>(from);
}

template <class T>
FASTCAL_INLINE void store(T* to, Vec<T> value) {
  typedef T Unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  *reinterpret_cast<Unaligned*>(to) = value;
}

template <class T>
FASTCAL_INLINE Vec<T> lane_indices() {
  Vec<T> index{};
  FASTCAL_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) index[lane] = lane;
  return index;
}

template <class T>
FASTCAL_INLINE Mask<T> first_lanes(int64_t count) {
  return lane_indices<T>() < T(count);
}

// Bit k is set where lane k is.
template <class T>
FASTCAL_INLINE uint64_t lane_bits(Mask<T> mask) {
#if defined(FASTCAL_X86) && FASTCAL_VECTOR_BYTES == 64
  return sizeof(T) == 4 ? _mm512_movepi32_mask(__m512i(mask)) : _mm512_movepi64_mask(__m512i(mask));
#elif defined(FASTCAL_X86)
  return sizeof(T) == 4 ? FASTCAL_X86(movemask_ps)(Vec<float>(mask))
                        : FASTCAL_X86(movemask_pd)(Vec<double>(mask));
#else
  uint64_t bits = 0;
  FASTCAL_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) bits |= uint64_t(mask[lane] & 1) << lane;
  return bits;
#endif
}

struct Sum {
  static constexpr double kIdentity = 0;
  template <class V>
  FASTCAL_INLINE V operator()(V a, V b) const {
    return a + b;
  }
};

struct Max {
  static constexpr double kIdentity = -kInfinity;
  template <class V>
  FASTCAL_INLINE V operator()(V a, V b) const {
    return at_least(b, a);
  }
};

template <class T, class V, class Op>
FASTCAL_INLINE T reduce_lanes(V value, Op op) {
  if constexpr (sizeof(V) == 2 * sizeof(T)) {
    return op(T(value[0]), T(value[1]));
  } else {
    using Half = typename VectorOf<T, sizeof(V) / 2>::Type;
    struct Halves {
      Half low, high;
    };
    const Halves halves = bit_cast<Halves>(value);
    return reduce_lanes<T>(op(halves.low, halves.high), op);
  }
}

// While one lives, results below the normal range become 0. Intel processors take some hundred
// cycles over each of them otherwise. Such inputs are still read as they are.
class FlushTinyResults {
#if defined(__SSE2__)
 public:
  FlushTinyResults() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON); }
  ~FlushTinyResults() { _mm_setcsr(saved_); }

 private:
  unsigned saved_;
#endif
};

}  // namespace fastcal::cpu::FASTCAL_ISA
