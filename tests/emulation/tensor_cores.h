// The instructions of csrc/cuda/tensor_cores.cuh on the host. Fragments are laid out as in the PTX
// manual's "Matrix Fragments for mma.m16n8k16 with floating point type" and "ldmatrix".
#pragma once

#include "math/scores.h"

namespace fastcal::cuda {

void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1);

void load_matrices(unsigned (&to)[4], const Float16* row, bool transposed);
template <bool Transposed>
void load_matrices(unsigned (&to)[4], const Float16* row) {
  load_matrices(to, row, Transposed);
}

// The target holds NaN from the start of a copy until its thread waits.
void copy_async(void* to, const void* from);
void wait_for_copies();

unsigned to_halves(float first, float second);
unsigned add_halves(unsigned a, unsigned b);
inline float power_of_two(float x) { return exp2f(x); }

}  // namespace fastcal::cuda
