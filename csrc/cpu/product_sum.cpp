// The RBF sum and its gradient in three multiplications per pair and class.
//
// A point is z = hit e_label + t, with a tail t that is 0 at the label, and its residual is
// r = miss e_label - t. One product of tails then gives both r_i . r_j and |z_i - z_j|^2, and two
// more give the gradient for both points. The label's axis is kept apart because a product of whole
// rows would leave no digits of the tiny residuals of rows that are confident and right.
#include "cpu/product_sum.h"

#include <vector>

#include "cpu/pair_plan.h"

namespace fastcal::cpu {
namespace {

// A squared distance by products is off by a rounding of the squared norms, and by up to
// kProductRun roundings of the tails' product. Within these ratios to the squared bandwidth,
// neither moves a kernel by as much as 1e-5.
constexpr double kLargestSquaredNorm = 32, kLargestProduct = 2;
constexpr int64_t kFewestClasses = 8;

// The points as ProductSumWork reads them. Those that pad the last strip are infinitely far away.
struct SplitPoints {
  const int64_t strip = active_table().strip, count, axes;
  const Buffer<float> tails{count * axes};
  std::vector<float> hits, misses, norms;
  std::vector<int32_t> labels;

  SplitPoints(const LabelledSum& sum, int threads)
      : count(round_up(sum.count, strip)),
        axes(round_up(sum.dim, kProductRows)),
        hits(count),
        misses(count),
        norms(count, float(kInfinity)),
        labels(count) {
    parallel_tasks(count / strip, threads, [&](int64_t task, int) {
      std::fill_n(&tails[task * strip * axes], strip * axes, 0.0f);
      for (int64_t i = task * strip; i < std::min((task + 1) * strip, sum.count); ++i) {
        const float* point = sum.points + i * sum.dim;
        float* tail = &tails[place(i)];
        const int64_t label = labels[i] = int32_t(sum.labels[i]);
        double norm = 0;
        for (int64_t axis = 0; axis < sum.dim; ++axis) {
          if (axis == label) continue;
          tail[axis * strip] = point[axis];
          norm += double{point[axis]} * point[axis];
        }
        hits[i] = point[label];
        misses[i] = 1 - point[label];
        norms[i] = float(norm);
      }
    });
  }

  int64_t place(int64_t point) const { return point / strip * strip * axes + point % strip; }
};

}  // namespace

bool suits_products(const LabelledSum& sum) {
  // Outside these bounds a square could leave the range of a float, or an offset that of an int.
  if (sum.bandwidth < 1e-6 || sum.bandwidth > 1e6 || sum.dim > 1 << 24) return false;
  if (sum.dim < kFewestClasses) return false;
  const double square = sum.bandwidth * sum.bandwidth;
  std::vector<float> column_sums(sum.dim);
  for (int64_t i = 0; i < sum.count; ++i) {
    const float* point = sum.points + i * sum.dim;
    float norm = 0, *columns = column_sums.data();
#pragma omp simd reduction(+ : norm)
    for (int64_t axis = 0; axis < sum.dim; ++axis) {
      norm += point[axis] * point[axis];
      columns[axis] += magnitude(point[axis]);
    }
    if (norm > kLargestSquaredNorm * square) return false;
  }
  // Pairs past the largest product go one by one. They are few if the mean product is far below it.
  double products = 0;
  for (const double column : column_sums) products += column * column;
  return products <= kLargestProduct / 4 * square * double(sum.count) * double(sum.count);
}

double sum_by_products(const LabelledSum& sum, int threads, Progress& progress) {
  const PairPlan plan(sum.count, sum.dim, threads, kProductBlocks);
  const SplitPoints points(sum, plan.threads);
  const int64_t strip = points.strip, strips = points.count / strip, size = strip * points.axes;
  const Buffer<double> descent(sum.descent ? strips * size : 0);
  parallel_tasks(sum.descent ? strips : 0, plan.threads,
                 [&](int64_t task, int) { std::fill_n(&descent[task * size], size, 0.0); });
  std::vector<double> pull_sums(points.count), by_block(plan.blocks);
  const ProductSumWork work{points.tails.data(),
                            points.hits.data(),
                            points.misses.data(),
                            points.norms.data(),
                            points.labels.data(),
                            points.count,
                            sum.dim,
                            points.axes,
                            plan.block,
                            float(-0.5 / sum.bandwidth / sum.bandwidth),
                            float(kLargestProduct * sum.bandwidth * sum.bandwidth),
                            sum.points,
                            sum.descent ? descent.data() : nullptr,
                            pull_sums.data()};
  const int64_t for_pairs = 2 * plan.block * (strip + plan.block), room = for_pairs + size;
  const Buffer<float> scratch(plan.threads * room);
  for (int t = 0; t < plan.threads; ++t) std::fill_n(&scratch[t * room + for_pairs], size, 0.0f);

  const auto product_sum = active_table().product_sum;
  for_each_tile_in_rounds(plan, [&](Tile tile, int worker) {
    by_block[tile.first] += product_sum(work, tile, &scratch[worker * room]);
    progress.advance(plan.pairs_in(tile));
  });
  parallel_tasks(sum.descent ? strips : 0, plan.threads, [&](int64_t task, int) {
    for (int64_t i = task * strip; i < std::min((task + 1) * strip, sum.count); ++i) {
      const double* from = &descent[points.place(i)];
      for (int64_t axis = 0, at = i * sum.dim; axis < sum.dim; ++axis, ++at) {
        sum.descent[at] = from[axis * strip] + pull_sums[i] * sum.points[at];
      }
    }
  });
  double total = 0;
  for (const double part : by_block) total += part;
  return total;
}

}  // namespace fastcal::cpu
