// Unsigned integers that order as distances do, made without a square root.
//
// Bit patterns order as non-negative numbers do. An ordinary distance is keyed by the bits of its
// square. The sign bit leaves room below and above those for the distances whose squares underflow
// or overflow, which are keyed by their own bits.
#pragma once

#include "cuda/collective.cuh"

namespace fastcal::cuda {

template <class T>
struct DistanceKey {
  using Key = BitsOf<T>;

  static FASTCAL_DEVICE bool is_ordinary(T square) {
    return (square >= kLeastExactSquare<T>)&(square <= Number<T>::kLargest);
  }

  static FASTCAL_DEVICE Key of_ordinary(T square) { return bits(square) + ordinary_shift(); }

  static FASTCAL_DEVICE Key of_distance(T distance) {
    const T square = distance * distance;
    if (is_ordinary(square)) return of_ordinary(square);
    return bits(distance) + (distance < 1 ? 0 : huge_shift());
  }

  static FASTCAL_DEVICE T distance(Key key) {
    if (key < of_ordinary(kLeastExactSquare<T>)) return bit_cast<T>(key);
    if (key > of_ordinary(Number<T>::kLargest)) return bit_cast<T>(key - huge_shift());
    return square_root(bit_cast<T>(key - ordinary_shift()));
  }

 private:
  static FASTCAL_DEVICE Key bits(T value) { return bit_cast<Key>(value); }

  // A square root halves the way to 1, so these make the three ranges of keys meet.
  static FASTCAL_DEVICE Key ordinary_shift() { return (bits(1) - bits(kLeastExactSquare<T>)) / 2; }
  static FASTCAL_DEVICE Key huge_shift() {
    return ordinary_shift() + (bits(T(kInfinity)) - bits(1)) / 2;
  }
};

// For a pair whose square is not ordinary. NaN if a coordinate is not finite.
template <class T>
FASTCAL_DEVICE T rescaled_distance(const T* a, const T* b, int64_t dim, Distance distance) {
  T largest = 0, sum = 0;
  FASTCAL_UNROLL_BY(4)
  for (int64_t axis = 0; axis < dim; ++axis) largest = Max{}(largest, magnitude(a[axis] - b[axis]));
  if (largest == 0) return 0;
  FASTCAL_UNROLL_BY(1)
  for (int64_t axis = 0; axis < dim; ++axis) {
    const T ratio = (a[axis] - b[axis]) / largest;
    sum += distance == Distance::kEuclidean ? ratio * ratio : magnitude(ratio);
  }
  return largest * (distance == Distance::kEuclidean ? sqrt(sum) : sum);
}

}  // namespace fastcal::cuda
