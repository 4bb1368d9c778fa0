// Stands in for the instructions that the CDF kernels take.
#pragma once

#include <math.h>

#include <cstdint>
#include <cstring>

inline unsigned atomicInc(unsigned* target, unsigned most) {
  const unsigned old = *target;
  *target = old >= most ? 0 : old + 1;
  return old;
}

namespace emulation {

// As rcp.approx.ftz and ex2.approx.ftz may round: by more than a unit, and flushing to 0.
inline float approximate(double exact) {
  float value = fabs(exact) < 0x1p-126 ? 0 : float(exact);
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  bits &= ~1u;
  std::memcpy(&value, &bits, sizeof bits);
  return value;
}

}  // namespace emulation
