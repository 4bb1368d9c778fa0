// What Python asks of a backend about pairs of rows. Pointers are on the backend's device; `void*`
// arrays hold float or double, as `is_double` says.
#pragma once

#include "score_problems.h"

namespace fastcal {

// The orders of these three are shared with fastcal/ops/_pair_options.py.
enum class Level { kCanonical, kTopLabel, kMarginal };
enum class Kernel { kRbf, kLaplacian, kManhattanLaplacian };
enum class Distance { kEuclidean, kManhattan };

constexpr Distance distance_of(Kernel kernel) {
  return kernel == Kernel::kManhattanLaplacian ? Distance::kManhattan : Distance::kEuclidean;
}

// `batch` separate sets of points.
struct PointBatch {
  bool is_double;
  int64_t batch, count, dim;
  const void* values;  // [batch, count, dim]
};

struct MedianProblem {
  PointBatch points;
  Distance distance;
  double* medians;  // [batch]
};

// Sums over i != j of the term k(z_i, z_j) <v_i, v_j>, and of its square.
struct PairTotals {
  double terms = 0, squares = 0;
};

// Points and values must be finite.
struct KernelSumProblem {
  PointBatch points;
  const void* values;  // as the points
  Kernel kernel;
  const double* bandwidths;  // [batch]
  PairTotals* totals;        // [batch]; the squares hold only with `smoothed`
  double* smoothed;          // as the points, or null: the sum over j != i of k(z_i, z_j) v_j
};

// For each draw of labels, the sum of k(z_i, z_j) over the pairs i != j whose labels are equal.
struct AgreementProblem {
  bool is_double;
  int64_t count, dim, draws;
  const void* points;     // [count, dim]
  const int32_t* labels;  // [count, draws], below 2^24
  Kernel kernel;
  double bandwidth;
  double* sums;  // [draws]
};

// The next numbers of a PCG64 generator. Each of its two words has its high half first.
struct UniformProblem {
  uint64_t state[2], increment[2];
  int64_t count;
  double* values;  // [count]
};

// Rows are in order of their bins. For features j < k, each result is [j][k][j above][k above].
struct QuadrantProblem {
  int64_t features, bins;
  const uint8_t* above;               // [rows, features], 0 or 1
  const double *residuals, *weights;  // [rows]
  const int64_t* bin_ends;            // [bins]
  double* gaps;                       // added to: the sum over bins of |sum of residuals|
  double* sizes;                      // added to: the sum of weights
};

// The cheapest plan from weighted rows to cells of equal mass. Its number of parts is not known
// beforehand, so they go in one block from Context::allocate: each part's share of its row as a
// double, and then each part's cell as an int64.
struct TransportProblem {
  int64_t rows, cells;    // their product is below 2^31
  const double* costs;    // [rows, cells]
  const double* weights;  // [rows], above 0
  int64_t max_paths;      // it throws rather than take more
  double* duals;          // [cells]: any guess, replaced by optimal ones
  int64_t* starts;        // [rows + 1]: where each row's parts begin
};

// `probs` are of `dtype`. The other arrays are double if that is, and otherwise float.
struct SmmdProblem {
  Dtype dtype;
  int64_t rows, classes;
  const void* probs;      // [rows, classes]
  const int64_t* labels;  // [rows]
  const void* targets;    // [rows, classes] or null: soft labels, for the rows that are not ignored
  int64_t ignore_index;
  Level level;
  Kernel kernel;            // on the Euclidean distance
  const double* bandwidth;  // [1], or null for the median
  void* loss;               // [1]
  void* gradient;           // [rows, classes] or null
};

}  // namespace fastcal
