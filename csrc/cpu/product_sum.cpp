// The RBF sum and its gradient in three multiplications per pair and class.
//
// A point z and its residual r = e_label - z differ, but for the sign, only on the label's axis. So
// one product of rows gives both r_i . r_j and |z_i - z_j|^2, and two more give the gradient for
// both points. Each row is stored as the shorter of r and -z: as r if it is a hit, with more than
// half on its label. Tiny residuals then keep their digits, and so do small probabilities.
//
// Rows that lie close together, as at the start of training, are first moved to their mean.
#include "cpu/product_sum.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "cpu/centre.h"
#include "cpu/pair_plan.h"

namespace fastcal::cpu {
namespace {

// A squared distance by products is off by a rounding of the squared norms, and by up to
// kProductRun roundings of the rows' product. Within these ratios to the squared bandwidth,
// neither moves a kernel by as much as 1e-5.
constexpr double kLargestSquaredNorm = 32, kLargestProduct = 2;
constexpr int64_t kFewestClasses = 8;

bool is_hit(const LabelledSum& sum, int64_t i) {
  return sum.points[i * sum.dim + sum.labels[i]] > 0.5f;
}

// Where the points are measured from.
struct Frame {
  bool is_centred;
  std::vector<float> centre;
  std::vector<double> squares;  // of each point's distance from it

  Frame(const LabelledSum& sum, bool is_centred, int threads)
      : is_centred(is_centred),
        centre(is_centred ? rough_mean(sum.points, sum.count, sum.dim)
                          : std::vector<float>(sum.dim)),
        squares(squares_from(centre, sum.points, sum.count, threads)) {}

  bool is_within(double square) const {
    return *std::max_element(squares.begin(), squares.end()) <= square;
  }
};

// Pairs past the largest product go one by one. They are few if the mean product is far below it.
bool has_small_mean_product(const LabelledSum& sum, double limit) {
  std::vector<float> column_sums(sum.dim);
  for (int64_t i = 0; i < sum.count; ++i) {
    const float* point = sum.points + i * sum.dim;
    for (int64_t axis = 0; axis < sum.dim; ++axis) column_sums[axis] += magnitude(point[axis]);
  }
  double products = 0;
  for (const double column : column_sums) products += column * column;
  return products <= limit / 4 * double(sum.count) * double(sum.count);
}

// Centred points have both signs, so that only their lengths bound the parts of a product.
bool has_few_long_pairs(std::vector<double> squares, double limit) {
  constexpr double kLargestShare = 0.04;  // beyond which subtracting all coordinates is quicker
  std::sort(squares.begin(), squares.end());
  double pairs = 0;
  for (const double square : squares) {
    pairs +=
        squares.end() - std::upper_bound(squares.begin(), squares.end(), limit * limit / square);
  }
  return pairs <= kLargestShare * double(squares.size()) * double(squares.size());
}

std::optional<Frame> suitable_frame(const LabelledSum& sum, int threads) {
  // Outside these bounds a square could leave the range of a float, or an offset that of an int.
  if (sum.bandwidth < 1e-6 || sum.bandwidth > 1e6 || sum.dim > 1 << 24) return {};
  if (sum.dim < kFewestClasses || sum.count < 2) return {};
  const double square = sum.bandwidth * sum.bandwidth, limit = kLargestProduct * square;
  Frame frame(sum, false, threads);
  if (frame.is_within(limit)) return frame;
  if (frame.is_within(kLargestSquaredNorm * square) && has_small_mean_product(sum, limit)) {
    return frame;
  }
  // A hit's residual may be far shorter than the centre, and would lose its digits to it.
  for (int64_t i = 0; i < sum.count; ++i) {
    if (is_hit(sum, i)) return {};
  }
  frame = Frame(sum, true, threads);
  if (!frame.is_within(kLargestSquaredNorm * square)) return {};
  if (!frame.is_within(limit) && !has_few_long_pairs(frame.squares, limit)) return {};
  return frame;
}

// The points as ProductSumWork reads them: the hits, then the others, each in whole strips. Those
// that pad a strip are infinitely far away.
struct StoredPoints {
  static constexpr int64_t kPadding = -1;
  const int64_t strip = active_table().strip, dim;
  int64_t hits = 0;
  std::vector<int64_t> sources;  // where each came from
  std::vector<float> half_squares, lengths, longest, offsets;
  std::vector<uint32_t> places;
  Buffer<float> rows{0};

  StoredPoints(const LabelledSum& sum, const Frame& frame, double limit, int threads)
      : dim(sum.dim) {
    std::vector<float> length(sum.count);
    std::vector<int64_t> groups[2];
    for (int64_t i = 0; i < sum.count; ++i) {
      const double shorter_by = std::max(2.0 * sum.points[i * dim + sum.labels[i]] - 1, 0.0);
      length[i] = float(std::sqrt(std::max(frame.squares[i] - shorter_by, 0.0)));
      groups[!is_hit(sum, i)].push_back(i);
    }
    for (std::vector<int64_t>& group : groups) {
      // Only long rows can make a large product, and few strips should have to look for one.
      std::stable_partition(group.begin(), group.end(),
                            [&](int64_t i) { return length[i] * length[i] > limit; });
      group.resize(round_up(group.size(), strip), kPadding);
      sources.insert(sources.end(), group.begin(), group.end());
    }
    hits = groups[0].size();
    half_squares.assign(count(), float(kInfinity));
    lengths.resize(count());
    longest.resize(count() / strip);
    offsets.resize(count());
    places.resize(count());
    rows = Buffer<float>(count() * dim);
    const float* centre = frame.centre.data();
    const double centre_square = square_of(frame.centre);
    parallel_tasks(count() / strip, threads, [&](int64_t task, int) {
      std::fill_n(&rows[task * strip * dim], strip * dim, 0.0f);
      for_each_in_strip(task, [&](int64_t i, int64_t source) {
        const float* point = sum.points + source * dim;
        float* row = &rows[place(i)];
        const int64_t label = sum.labels[source];
        places[i] = uint32_t(label * strip);
        for (int64_t axis = 0; axis < dim; ++axis) row[axis * strip] = centre[axis] - point[axis];
        if (i < hits) row[places[i]] += 1;
        half_squares[i] = float(frame.squares[source] / 2);
        lengths[i] = length[source];
        longest[task] = std::max(longest[task], lengths[i]);
        if (!frame.is_centred) return;
        double along = 0;
#pragma omp simd reduction(+ : along)
        for (int64_t axis = 0; axis < dim; ++axis) {
          along += double{centre[axis]} * (point[axis] - centre[axis]);
        }
        offsets[i] = float(along + centre_square / 2 - centre[label]);
      });
    });
  }

  int64_t count() const { return sources.size(); }
  int64_t place(int64_t point) const { return point / strip * strip * dim + point % strip; }

  template <class Body>
  void for_each_in_strip(int64_t index, Body body) const {
    for (int64_t i = index * strip; i < (index + 1) * strip && sources[i] != kPadding; ++i) {
      body(i, sources[i]);
    }
  }
};

}  // namespace

std::optional<double> sum_by_products(const LabelledSum& sum, int available, Progress& progress) {
  const int threads = PairPlan(sum.count, sum.dim, available).threads;
  const std::optional<Frame> frame = suitable_frame(sum, threads);
  if (!frame) return {};
  const double square = sum.bandwidth * sum.bandwidth, limit = kLargestProduct * square;
  const StoredPoints points(sum, *frame, limit, threads);
  const PairPlan plan(points.count(), sum.dim, threads, kProductBlocks);
  const int64_t strip = points.strip, strips = plan.count / strip, size = strip * sum.dim;
  const Buffer<double> descent(sum.descent ? strips * size : 0);
  parallel_tasks(sum.descent ? strips : 0, threads,
                 [&](int64_t task, int) { std::fill_n(&descent[task * size], size, 0.0); });
  std::vector<double> term_sums(plan.count), kernel_sums(plan.count), by_block(plan.blocks);
  const ProductSumWork work{points.rows.data(),
                            points.half_squares.data(),
                            points.lengths.data(),
                            points.longest.data(),
                            frame->is_centred ? points.offsets.data() : nullptr,
                            points.places.data(),
                            plan.count,
                            points.hits,
                            sum.dim,
                            plan.block,
                            1 / square,
                            float(limit),
                            sum.points,
                            points.sources.data(),
                            sum.descent ? descent.data() : nullptr,
                            term_sums.data(),
                            kernel_sums.data()};
  const int64_t for_pairs = plan.block * (strip + plan.block);
  const int64_t for_labels = (strip + (sum.descent ? plan.block : 0)) * sum.dim;
  const int64_t room = for_pairs + for_labels;
  const Buffer<float> scratch(threads * room);
  parallel_tasks(threads, threads, [&](int64_t task, int) {
    std::fill_n(&scratch[task * room + for_pairs], for_labels, 0.0f);
  });

  const auto product_sum = active_table().product_sum;
  const double unpadded = double(pairs_among(sum.count)) / double(pairs_among(plan.count));
  for_each_tile_in_rounds(plan, [&](Tile tile, int worker) {
    by_block[tile.first] += product_sum(work, tile, &scratch[worker * room]);
    progress.advance(int64_t(unpadded * double(plan.pairs_in(tile))));
  });
  parallel_tasks(sum.descent ? strips : 0, threads, [&](int64_t task, int) {
    points.for_each_in_strip(task, [&](int64_t i, int64_t source) {
      const double *from = &descent[points.place(i)], pulls = term_sums[i] / square;
      const double kernels = kernel_sums[i];
      const float *point = sum.points + source * sum.dim, *centre = frame->centre.data();
      double* to = sum.descent + source * sum.dim;
      for (int64_t axis = 0; axis < sum.dim; ++axis) {
        to[axis] =
            from[axis * strip] + pulls * (point[axis] - centre[axis]) - kernels * centre[axis];
      }
    });
  });
  return std::accumulate(term_sums.begin(), term_sums.end(), 0.0) +
         std::accumulate(by_block.begin(), by_block.end(), 0.0);
}

}  // namespace fastcal::cpu
