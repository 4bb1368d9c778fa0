// The RBF sum and its median by matrix products of float16, as exact as float32.
//
// Points are centred, and scaled so that the longest has a norm under 4,000. Each residual is
// scaled likewise on its own, so that a tiny one keeps its digits. A coordinate is then a whole
// number, its high part, plus a low part. Tensor cores truncate as they add, which would bias a
// long sum. But products of high parts are whole numbers whose sums stay under 2^24, and those they
// add exactly.
#pragma once

#include "cuda/pair_sum.cuh"
#include "cuda/radix_select.cuh"
#include "cuda/tensor_cores.cuh"

namespace fastcal::cuda {

constexpr int kProductRows = 16 * kBlock / kWarp;  // of a block; rows are padded to a multiple
constexpr int kMaxFusedDim = 128;

// A squared distance by products is off by at most 7e-7 of its dot product, and by the rounding of
// its norms. Within these ratios to the squared bandwidth, a kernel moves by less than 1e-5.
constexpr double kLargestDot = 12, kLargestSquaredNorm = 24;

// The median's key is the bits of a squared distance, counted from the least that could be used.
// It has two digits, and two last bits that are left out.
constexpr int kKeyDigitBits = 12, kKeyBins = 1 << kKeyDigitBits, kKeyBitsLeftOut = 2;

// A row's -|z|^2 / 2, which is -infinity if it does not count, and one more number.
template <class T>
struct alignas(8) RowTag {
  float minus_half_square;
  T other;
};
using MedianTag = RowTag<unsigned>;  // with a hash, which equal rows share
using SumTag = RowTag<float>;        // with the residual's unit over the largest one's

// What the sum needs to know once the bandwidth is settled.
struct ProductPlan {
  float rate;         // turns minus half a squared distance into a power of two
  float largest_dot;  // past which a distance is to be taken by differences
  // These put the weights of residuals and of points in one unit, within float16's range.
  float residual_factor, point_factor;
  double gradient_unit, term_unit, inverse_square;  // The last is 1 / bandwidth^2.
};

// It starts as zeros.
struct ProductState {
  unsigned largest_norm, largest_residual;  // the bits of floats
  Count squared_norms, rows;                // the former scaled, and rounded to whole numbers
  Selection<unsigned> median;
  Count bins[kKeyBins];
  ProductPlan plan;

  // A power of two.
  static FASTCAL_DEVICE double scale_for(float norm) {
    int exponent;
    frexp(norm / 4000.0, &exponent);
    return ldexp(1.0, -exponent);
  }

  FASTCAL_DEVICE double scale() const { return scale_for(bit_cast<float>(largest_norm)); }

  FASTCAL_DEVICE double largest_square() const {
    const double norm = bit_cast<float>(largest_norm) * scale();
    return norm * norm;
  }

  // Minus half the squared distance whose key is 0. Keys reach 256 times as far, past any pair.
  FASTCAL_DEVICE float key_origin() const { return float(largest_square() / -96); }
};

// A scaled residual's largest coordinate. Panels leave it out of their planes and add its terms in
// float32, since among many classes its rounding would bias every product a little.
struct alignas(8) Peak {
  float value;
  int axis;
};

struct SplitRows {
  PairSum<float> sum;
  int64_t rows;  // padded
  int width;     // the classes, padded
  // A row holds its point's planes and then its residual's. Two planes are (low, high). Four are
  // (whole, low, high, high), so that the last three times the first three give a dot product.
  int planes;
  Float16* values;  // [rows][2][planes][width]
  MedianTag* median_tags;
  SumTag* sum_tags;
  float* centre;  // [dim]
  ProductState* state;
  bool* is_done;
  Peak* peaks;   // [rows] for panels, and otherwise null
  float* tails;  // [width][rows], with peaks: the scaled residuals without them

  FASTCAL_INLINE int64_t row_size() const { return 2 * planes * width; }
};

FASTCAL_DEVICE Float16 high_part(double value) { return narrow<Float16>(rint(value)); }
FASTCAL_DEVICE Float16 low_part(double value) {
  return narrow<Float16>(value - widen(high_part(value)));
}

// What the sum leaves for each row, in the plan's units.
struct RowParts {
  int64_t splits;
  double* terms;   // [splits][rows]: the sum over j of the term
  float* descent;  // [splits][rows][width] or null: of kernel r_j - term z_j / bandwidth^2
};

// One pass's histogram of keys in a block's shared memory.
class KeyCounter {
 public:
  // The whole block must call this and `flush`.
  FASTCAL_DEVICE KeyCounter(ProductState& state, int pass)
      : state_(state),
        origin_(state.key_origin()),
        offset_(bit_cast<unsigned>(origin_) + state.median.prefix),
        shift_(shift_of(pass)) {
    __shared__ unsigned bins[kKeyBins + kWarp];  // and one per lane, in place of a branch
    bins_ = bins;
    for (int bin = threadIdx.x; bin < kKeyBins; bin += kBlock) bins[bin] = 0;
    __syncthreads();  // the bins are clear
  }

  static FASTCAL_DEVICE int shift_of(int pass) {
    return kKeyBitsLeftOut + (pass == 0 ? kKeyDigitBits : 0);
  }

  FASTCAL_DEVICE void count(float dot, MedianTag row, MedianTag column, bool is_wanted) const {
    const float distance = fminf(dot + row.minus_half_square + column.minus_half_square, origin_);
    const unsigned digit = (bit_cast<unsigned>(distance) - offset_) >> shift_;
    const bool counts = is_wanted & (digit < kKeyBins) & (row.other != column.other);
    atomicAdd(bins_ + (counts ? digit : kKeyBins + threadIdx.x % kWarp), 1u);
  }

  FASTCAL_DEVICE void flush() const {
    __syncthreads();  // the bins are complete
    for (int bin = threadIdx.x; bin < kKeyBins; bin += kBlock) {
      if (bins_[bin]) atomicAdd(state_.bins + bin, Count{bins_[bin]});
    }
  }

 private:
  ProductState& state_;
  const float origin_;
  const unsigned offset_;
  const int shift_;
  unsigned* bins_;
};

// Up to kMaxFusedDim classes nothing of the size of the pairs is stored.
int fused_width(int64_t dim);
void count_fused(const Launcher&, const SplitRows&, int pass);
RowParts sum_fused(const Launcher&, const SplitRows&);

// Above, the vendor's product fills a bounded panel of pairs at a time.
void count_in_panels(const Launcher&, const SplitRows&, int pass);
RowParts sum_in_panels(const Launcher&, const SplitRows&);

}  // namespace fastcal::cuda
