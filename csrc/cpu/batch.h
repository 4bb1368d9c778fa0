// Shares a batch of pairwise problems among threads.
#pragma once

#include "cpu/threads.h"
#include "pair_problems.h"

namespace fastcal::cpu {

inline int64_t pairs_among(int64_t count) { return count * (count - 1) / 2; }

// The progress of one pass over a problem: its pairs, or on a line its points.
inline int64_t steps_for(const PointBatch& points) {
  return points.dim == 1 ? points.count : pairs_among(points.count);
}

// Runs body(index, threads). Many short problems get a thread each. Others share all threads in
// turn, since only the calling thread can hear Ctrl-C.
template <class Body>
void for_each_in_batch(const PointBatch& points, int available, Body body) {
  constexpr double kPointsPerThread = 512, kShortLine = 4e6, kShortPairWork = 1e9;
  const bool is_line = points.dim == 1;
  const bool is_many =
      points.batch >= (is_line ? 1 : 4) * available &&
      double(steps_for(points)) * points.dim < (is_line ? kShortLine : kShortPairWork);
  const int across =
      is_many ? threads_for(double(points.batch) * points.count, kPointsPerThread, available) : 1;
  parallel_tasks(points.batch, across,
                 [&](int64_t index, int) { body(index, across == 1 ? available : 1); });
}

}  // namespace fastcal::cpu
