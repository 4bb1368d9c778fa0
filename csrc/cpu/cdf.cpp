// Shares the rows of a CDF problem among threads.
#include <numeric>
#include <vector>

#include "backend.h"
#include "cpu/buffer.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"
#include "math/scores.h"

namespace fastcal::cpu {
namespace {

constexpr double kElementsPerThread = 4096;

CdfTiling tile(const CdfProblem& problem) {
  int64_t rows = std::max<int64_t>(CdfTiling::kElements / problem.classes, 1);
  // Each tile then starts on a cache line, where a whole vector of the widest kind is one access.
  const int64_t step = kWidestVector / std::gcd(problem.classes, kWidestVector);
  if (rows > step) rows -= rows % step;
  return {rows, round_up(rows * problem.classes, kWidestVector) + kWidestVector};
}

// Runs of whole tiles. There are several per thread, so that a slow core holds nobody up.
struct Shares {
  int threads;
  int64_t count;

  Shares(const Context& context, const CdfProblem& problem)
      : threads(threads_for(double(problem.rows) * problem.classes, kElementsPerThread,
                            int(std::min<int64_t>(context.threads, problem.rows)))),
        count(threads == 1 ? 1 : 8 * threads) {}
};

// Calls body(share, work) on each share.
template <class T, class Body>
void for_each_share(const CdfProblem& problem, Shares shares, Body body) {
  const CdfTiling tiling = tile(problem);
  const int64_t tiles = ceil_div(problem.rows, tiling.rows);
  const int64_t size = CdfTiling::kArrays * tiling.length;
  const Buffer<T> direct(shares.threads * size);
  const Buffer<double> careful(shares.threads * size);
  const auto first_row = [&](int64_t share) {
    return std::min(tiles * share / shares.count * tiling.rows, problem.rows);
  };
  parallel_tasks(shares.count, shares.threads, [&](int64_t share, int worker) {
    body(share, CdfWork{tiling, first_row(share), first_row(share + 1), &direct[worker * size],
                        &careful[worker * size]});
  });
}

template <class T>
void forward(const Context& context, const CdfProblem& problem, const CdfOutputs& outputs) {
  const auto kernel = active_kernels<T>().cdf_forward;
  const Shares shares(context, problem);
  std::vector<LossSum> sums(shares.count);
  for_each_share<T>(problem, shares, [&](int64_t share, const CdfWork& work) {
    sums[share] = kernel(problem, outputs, work);
  });
  if (!outputs.total) return;
  LossSum all;
  for (const LossSum& share : sums) {
    all.sum += share.sum;
    all.count += share.count;
  }
  const double weight = outputs.mean ? 1.0 / all.count : 1.0;
  *static_cast<T*>(outputs.total) = T(all.sum * weight);
  *static_cast<T*>(outputs.weight) = T(weight);
}

template <class T>
void backward(const Context& context, const CdfProblem& problem, const CdfGradients& gradients) {
  if (gradients.holds_unit_gradient && *static_cast<const T*>(gradients.upstream.data) == 1) return;
  const auto kernel = active_kernels<T>().cdf_backward;
  for_each_share<T>(problem, Shares(context, problem),
                    [&](int64_t, const CdfWork& work) { kernel(problem, gradients, work); });
}

template <class T>
void nll_with_gradient(const Context& context, const CdfProblem& problem, const CdfOutputs& outputs,
                       CdfGradients gradients) {
  const int64_t ignored =
      std::count(problem.labels, problem.labels + problem.rows, problem.ignore_index);
  const double weight = outputs.mean ? 1.0 / double(problem.rows - ignored) : 1.0;
  *static_cast<T*>(outputs.weight) = T(weight);
  T one = 1;
  gradients.upstream = {&one, 0, kDtypeOf<T>};
  gradients.weight = outputs.weight;
  const auto kernel = active_kernels<T>().cdf_nll_with_gradient;
  const Shares shares(context, problem);
  std::vector<double> sums(shares.count);
  for_each_share<T>(problem, shares, [&](int64_t share, const CdfWork& work) {
    sums[share] = kernel(problem, gradients, work);
  });
  *static_cast<T*>(outputs.total) = T(std::accumulate(sums.begin(), sums.end(), 0.0) * weight);
}

}  // namespace

void cdf_nll_with_gradient(const Context& context, const CdfProblem& problem,
                           const CdfOutputs& outputs, const CdfGradients& gradients) {
  (problem.is_double() ? nll_with_gradient<double> : nll_with_gradient<float>)(context, problem,
                                                                               outputs, gradients);
}

void cdf_forward(const Context& context, const CdfProblem& problem, const CdfOutputs& outputs) {
  (problem.is_double() ? forward<double> : forward<float>)(context, problem, outputs);
}

void cdf_backward(const Context& context, const CdfProblem& problem,
                  const CdfGradients& gradients) {
  (problem.is_double() ? backward<double> : backward<float>)(context, problem, gradients);
}

}  // namespace fastcal::cpu
