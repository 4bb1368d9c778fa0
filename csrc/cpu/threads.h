// Parallel loops on the OpenMP pool that torch also uses.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "cpu/buffer.h"

namespace fastcal::cpu {

// As many of the `available` threads as get at least `grain` work each.
inline int threads_for(double work, double grain, int available) {
  return int(std::clamp(work / grain, 1.0, double(std::max(available, 1))));
}

// Runs body(task, worker) for every task, with worker < threads. After a task throws, no more are
// started, and its exception reaches the caller.
template <class Body>
void parallel_tasks(int64_t tasks, [[maybe_unused]] int threads, Body body) {
#ifdef _OPENMP
  if (threads > 1 && tasks > 1) {
    std::atomic<bool> failed{false};
    std::exception_ptr failure;
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (int64_t task = 0; task < tasks; ++task) {
      try {
        if (!failed.load(std::memory_order_relaxed)) body(task, omp_get_thread_num());
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failure);
    return;
  }
#endif
  for (int64_t task = 0; task < tasks; ++task) body(task, 0);
}

// Rows in runs that are each worth a task, and that do not depend on the number of threads.
struct RowRuns {
  static constexpr int64_t kValuesPerRun = 1 << 16;
  int64_t rows, step, count;

  RowRuns(int64_t rows, int64_t width)
      : rows(rows), step(ceil_div(kValuesPerRun, width)), count(ceil_div(rows, step)) {}

  // Calls body(run, first row, end row).
  template <class Body>
  void for_each(int threads, Body body) const {
    parallel_tasks(count, threads, [&](int64_t run, int) {
      body(run, run * step, std::min((run + 1) * step, rows));
    });
  }
};

}  // namespace fastcal::cpu
