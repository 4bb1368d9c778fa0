// Compiled once per instruction set, with FASTCAL_ISA naming the namespace.
#include "cpu/simd/agreement.h"
#include "cpu/simd/cdf_backward.h"
#include "cpu/simd/cdf_forward.h"
#include "cpu/simd/cdf_loss.h"
#include "cpu/simd/gaussians.h"
#include "cpu/simd/median_scan.h"
#include "cpu/simd/pair_sum.h"
#include "cpu/simd/product_sum.h"
#include "cpu/simd/row_gradient.h"
#include "cpu/simd/row_ladder.h"
#include "cpu/simd/row_pass.h"
#include "cpu/simd/tally.h"

namespace fastcal::cpu::FASTCAL_ISA {

template <class T>
constexpr Kernels<T> kKernels{cdf_forward<T>,    cdf_backward<T>, cdf_nll_with_gradient<T>,
                              sample_squares<T>, scan_squares<T>, pair_sum<T>,
                              add_agreement<T>,  row_pass<T>,     row_gradient<T>,
                              row_ladder<T>,     class_tally<T>};

extern const KernelTable kTable{kKernels<float>, kKernels<double>, expand_box, add_gaussians,
                                product_sum,     screen_squares,   kStrip,     tally};

}  // namespace fastcal::cpu::FASTCAL_ISA
