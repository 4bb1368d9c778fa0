// Turns a square of vectors over, in registers.
#pragma once

#include <utility>

#include "cpu/simd/vector.h"

namespace fastcal::cpu::FASTCAL_ISA {

constexpr int kFloatLanes = kLanes<float>;

// A pattern says where each lane comes from, counting through two vectors.
template <int Half>
struct ZipWithinFours {
  static constexpr int source(int lane) {
    return lane / 4 * 4 + 2 * Half + lane % 4 / 2 + lane % 2 * kFloatLanes;
  }
};

template <int Run, int Half>
struct AlternateRuns {
  static constexpr int source(int lane) {
    return Half * Run + (lane & Run ? lane - Run + kFloatLanes : lane);
  }
};

template <class Pattern, int... Lane>
FASTCAL_INLINE Vec<float> shuffle(Vec<float> a, Vec<float> b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(Lane)...);
#else
  return __builtin_shuffle(a, b, Mask<float>{Pattern::source(Lane)...});
#endif
}

// Mixes each row with the one `Step` after it.
template <int Step, class Low, class High>
FASTCAL_INLINE void mix_rows(Vec<float> (&rows)[kFloatLanes]) {
  constexpr std::make_integer_sequence<int, kFloatLanes> kEachLane;
  FASTCAL_UNROLL
  for (int row = 0; row < kFloatLanes; ++row) {
    if (row & Step) continue;
    const Vec<float> a = rows[row], b = rows[row + Step];
    rows[row] = shuffle<Low>(a, b, kEachLane);
    rows[row + Step] = shuffle<High>(a, b, kEachLane);
  }
}

template <int Run = 1>
FASTCAL_INLINE void transpose(Vec<float> (&rows)[kFloatLanes]) {
  if constexpr (Run == 1) {
    mix_rows<2, ZipWithinFours<0>, ZipWithinFours<1>>(rows);
    mix_rows<1, ZipWithinFours<0>, ZipWithinFours<1>>(rows);
    transpose<4>(rows);
  } else if constexpr (Run < kFloatLanes) {
    mix_rows<Run, AlternateRuns<Run, 0>, AlternateRuns<Run, 1>>(rows);
    transpose<2 * Run>(rows);
  }
}

FASTCAL_INLINE void transpose(Vec<double> (&rows)[kLanes<double>]) {
  FASTCAL_UNROLL
  for (int row = 0; row < kLanes<double>; ++row) {
    FASTCAL_UNROLL
    for (int column = 0; column < row; ++column) {
      const double below = rows[row][column];
      rows[row][column] = rows[column][row];
      rows[column][row] = below;
    }
  }
}

}  // namespace fastcal::cpu::FASTCAL_ISA
