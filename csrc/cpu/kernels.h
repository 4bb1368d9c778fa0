// The vectorised inner loops, of which cpu/simd/ is compiled into one table per instruction set.
// Threads, allocation and the standard library stay on this side of the table, where the linker
// cannot swap a shared function for a copy that the processor does not run.
#pragma once

#include "cdf_problems.h"
#include "math/pair_kernel.h"
#include "pair_problems.h"
#include "score_problems.h"

namespace fastcal::cpu {

constexpr int64_t kWidestVector = 16;  // lanes, in any instruction set

// Rows of a CDF problem are taken in tiles that keep all their intermediate arrays in L1.
struct CdfTiling {
  static constexpr int64_t kElements = 512, kArrays = 21;
  int64_t rows;    // per tile
  int64_t length;  // of one array of a tile, padded so that vectors may run past its end
};

struct CdfWork {
  CdfTiling tiling;
  int64_t begin, end;  // rows
  void* direct;        // kArrays arrays in the problem's precision
  double* careful;     // as many in double
};

struct LossSum {
  double sum = 0;
  int64_t count = 0;
};

constexpr int64_t kPanelRows = 8;
constexpr int64_t kMaxBlock = 256;
// Axes are summed in runs that stay in L1, which also keeps rounding small with many classes.
constexpr int64_t kAxisRun = 16;

struct BlockSizes {
  int64_t step, largest;
};
constexpr BlockSizes kPanelBlocks{2 * kWidestVector, kMaxBlock};
constexpr BlockSizes kProductBlocks{3 * kWidestVector, 192};

// Points in blocks of `block` (a multiple of 2 kWidestVector), stored both ways round.
template <class T>
struct PointBlocks {
  const T* by_row;   // [blocks block][dim], and kWidestVector more to read past the end
  const T* by_axis;  // [blocks][dim][block]
  int64_t count, dim, block;
  Distance distance;
};

// The pairs i < j with i in block `first` and j in block `second`; first <= second.
struct Tile {
  int64_t first, second;
};

template <class T>
struct Bracket {
  T low, high;
};

// How many squared distances lie on each side of a bracket [low, high].
struct BracketCounts {
  int64_t below_low = 0, through_low = 0, through_high = 0;
};

// See cpu/rounded_points.h. Its points are in another order, and padded to whole strips.
struct ScreenWork {
  PointBlocks<float> points;
  const int32_t* rows;          // [strips][words][strip], with two coordinates in each word
  const int32_t* half_squares;  // [count]: half of each squared norm
  const int32_t* largest;       // [strips], of those; null if any coordinate is negative
  const int64_t* sources;       // [count]: where each is among `points`
  int64_t words, block;
  Bracket<int32_t> unsure;  // the half squared distances that may belong to pairs in `bracket`
  Bracket<float> bracket;
};

template <class T>
struct PairSumWork {
  PointBlocks<T> points, residuals;
  PairKernel<T> kernel;
  double* descent;  // [blocks][dim][block] or null: minus the gradient is added here
};

// See cpu/product_sum.cpp. The first `hits` points, and the others, each fill whole strips.
struct ProductSumWork {
  const float* rows;               // [strips][dim][strip]
  const float* half_squares;       // [count]: half of each point's squared norm
  const float *lengths, *longest;  // of the rows: [count], and the largest in each strip
  const float* offsets;    // [count]: what centring adds to r_i . r_j; null without centring
  const uint32_t* places;  // [count]: where the label's axis begins in a strip
  int64_t count, hits, dim, block;
  double rate;             // one over the squared bandwidth
  float product_limit;     // a pair whose product may be larger goes by differences
  const float* points;     // [rows][dim], for those
  const int64_t* sources;  // [count]: each one's row there
  double* descent;         // as `rows`, or null; it lacks multiples of the point and the centre
  double *term_sums, *kernel_sums;  // [count], which give those multiples
};

template <class T>
struct AgreementWork {
  PointBlocks<T> points, labels;
  PairKernel<T> kernel;
};

constexpr int64_t kLineGroup = 32;  // arrays along a line are padded with this many
constexpr int kMaxBoxTerms = 50;
constexpr double kGaussianReach = 38;  // in bandwidths; from there on the kernel is 0

// A point or a box of points on a line, as a Gaussian times a polynomial.
struct GaussianSource {
  double centre;
  int64_t first_coefficient;
  int terms;
  int64_t own;  // the point to leave out, or -1
};

struct GaussianWork {
  const double* x;
  const GaussianSource* sources;  // in order
  int64_t source_count;
  const double* coefficients;
  double bandwidth, reach;
  double *height, *slope;  // added to; the latter may be null
};

constexpr int64_t kTileRows = 256;       // rows of scores that are read together
constexpr int64_t kTallyClasses = 1024;  // classes whose first bins stay in L1

// Whether a row's own classes can fill the lanes.
FASTCAL_INLINE bool has_long_rows(const ScoreView& view) {
  return view.class_stride == 1 && view.classes >= 32;
}

template <class T>
struct Kernels {
  LossSum (*cdf_forward)(const CdfProblem&, const CdfOutputs&, const CdfWork&);
  void (*cdf_backward)(const CdfProblem&, const CdfGradients&, const CdfWork&);
  double (*cdf_nll_with_gradient)(const CdfProblem&, const CdfGradients&, const CdfWork&);
  // squares[s] for the points pairs[2s] and pairs[2s + 1]; count is a multiple of kWidestVector.
  void (*sample_squares)(const PointBlocks<T>&, const int64_t* pairs, int64_t count, T* squares);
  // Adds to `counts`, writes the squares strictly inside the bracket and returns their number.
  // It may write one more.
  int64_t (*scan_squares)(const PointBlocks<T>&, Tile, Bracket<T>, BracketCounts&, T* inside);
  // Adds the tile's sums over unordered pairs. With `descent`, `scratch` is [dim][block].
  void (*pair_sum)(const PairSumWork<T>&, Tile, T* scratch, PairTotals&);
  // The same for each draw of labels.
  void (*add_agreement)(const AgreementWork<T>&, Tile, double* sums);
  // These take the rows from `begin` to `end`. T is double for float64 scores, and otherwise float.
  void (*row_pass)(const Rows&, const RowOutputs&, int64_t begin, int64_t end);
  void (*row_gradient)(const Rows&, const RowGradients&, int64_t begin, int64_t end);
  void (*row_ladder)(const LadderProblem&, double* sums, int64_t begin, int64_t end);
  void (*class_tally)(const ClassTallyProblem&, const BinTotals&, int64_t first_class,
                      int64_t classes, int64_t begin, int64_t end);
};

struct KernelTable {
  Kernels<float> f32;
  Kernels<double> f64;
  void (*expand_box)(const double* x, const double* values, int64_t count, double bandwidth,
                     GaussianSource, double* coefficients);
  // For the points from `begin`, a multiple of kLineGroup, which no earlier source reaches.
  void (*add_gaussians)(const GaussianWork&, int64_t first_source, int64_t begin, int64_t end);
  // Returns the terms that `term_sums` lacks. `scratch` is [block][strip + block], then
  // [strip + block][dim] of 0, or without `descent` [strip][dim].
  double (*product_sum)(const ProductSumWork&, Tile, float* scratch);
  int64_t (*screen_squares)(const ScreenWork&, Tile, BracketCounts&, float* inside);
  int64_t strip;
  void (*tally)(const TallyProblem&, const BinTotals&, int64_t begin, int64_t end);
};

namespace baseline {
extern const KernelTable kTable;
}
namespace avx2 {
extern const KernelTable kTable;
}
namespace avx512 {
extern const KernelTable kTable;
}

const KernelTable& active_table();

template <class T>
const Kernels<T>& active_kernels() {
  if constexpr (sizeof(T) == 4) {
    return active_table().f32;
  } else {
    return active_table().f64;
  }
}

}  // namespace fastcal::cpu
