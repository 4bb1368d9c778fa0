#pragma once

#include "cuda/points.cuh"

namespace fastcal::cuda {

// Writes to the device each set's lower median of the nonzero distances between points that count:
// 1 if there are none, and NaN if a coordinate is not finite.
template <class T>
void median_of_distances(const Launcher&, Points<T> points, Distance, double* medians);

}  // namespace fastcal::cuda
