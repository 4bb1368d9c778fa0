// The only part of the canonical statistic that needs all pairs again when labels are redrawn.
// A block computes a tile of kernels once, and then each thread runs through it for its own draws.
#include "cuda/pair_tile.cuh"
#include "math/pair_kernel.h"

namespace fastcal::cuda {
namespace {

struct AgreementArgs {
  AgreementProblem problem;
  Distance distance;
  int64_t sides, blocks;
  double* block_sums;  // [blocks][draws], zeros at first
};

template <class T>
__global__ void __launch_bounds__(kBlock) agreement_kernel(const AgreementArgs args) {
  using Tile = PairTile<T>;
  constexpr int kRows = 16;  // whose labels a thread holds at a time
  __shared__ typename Tile::Stage stages[2];
  __shared__ typename Tile::Line kernels[Tile::kSide];  // [column][row]
  const AgreementProblem& problem = args.problem;
  const Points<T> points{static_cast<const T*>(problem.points), 1, problem.count, problem.dim};
  const auto kernel = PairKernel<T>::make(problem.kernel, problem.bandwidth, PerPoint::kNothing);
  // Tile (first, first + offset) wraps around, so half the offsets reach every pair of sides.
  for (int64_t tile = blockIdx.x; tile < args.sides * (args.sides + 1) / 2; tile += args.blocks) {
    const int64_t first = tile % args.sides, offset = tile / args.sides;
    const typename Tile::Span span{first * Tile::kSide, (first + offset) % args.sides * Tile::kSide,
                                   0, points.dim};
    Pack<T> squares[Tile::kMicro];
    // The barriers in here also see the last tile's readers of `kernels` out.
    Tile::sum_differences(points, args.distance, span, kernel.scale, stages, squares);
    Tile::to_squares(args.distance, squares);
    Tile::for_each_pair([&](int m, int n) {
      const int64_t row = span.first_row + Tile::x() * Tile::kMicro + m;
      const int64_t column = span.first_column + Tile::y() * Tile::kMicro + n;
      const bool is_pair =
          row < points.count && column < points.count && (offset > 0 || row < column);
      squares[n].at[m] = is_pair ? kernel(squares[n].at[m], T(1)).value : 0;
    });
    FASTCAL_UNROLL
    for (int n = 0; n < Tile::kMicro; ++n)
      kernels[Tile::y() * Tile::kMicro + n][Tile::x()] = squares[n];
    __syncthreads();  // the kernels are there

    for (int64_t draw = threadIdx.x; draw < problem.draws; draw += kBlock) {
      const auto label_of = [&](int64_t row) {
        return problem.labels[at_most(row, points.count - 1) * problem.draws + draw];
      };
      double sum = 0;
      for (int first_row = 0; first_row < Tile::kSide; first_row += kRows) {
        int labels[kRows];
        FASTCAL_UNROLL
        for (int i = 0; i < kRows; ++i) labels[i] = label_of(span.first_row + first_row + i);
        T run[Tile::kMicro] = {};
        FASTCAL_UNROLL_BY(4)
        for (int column = 0; column < Tile::kSide; ++column) {
          const int label = label_of(span.first_column + column);
          FASTCAL_UNROLL
          for (int i = 0; i < kRows; i += Tile::kMicro) {
            const Pack<T> pack = kernels[column][(first_row + i) / Tile::kMicro];
            FASTCAL_UNROLL
            for (int m = 0; m < Tile::kMicro; ++m) {
              if (labels[i + m] == label) run[m] += pack.at[m];
            }
          }
        }
        FASTCAL_UNROLL
        for (int m = 0; m < Tile::kMicro; ++m) sum += run[m];
      }
      args.block_sums[blockIdx.x * problem.draws + draw] += sum;
    }
  }
}

__global__ void __launch_bounds__(kBlock) join_agreement_kernel(const AgreementArgs args) {
  const int64_t draws = args.problem.draws;
  for_each_index(draws, [&](int64_t draw) {
    double sum = 0;
    for (int64_t block = 0; block < args.blocks; ++block)
      sum += args.block_sums[block * draws + draw];
    args.problem.sums[draw] = 2 * sum;
  });
}

template <class T>
void solve(const Launcher& launcher, const AgreementProblem& problem) {
  const int64_t sides = ceil_div(problem.count, PairTile<T>::kSide);
  const int64_t blocks = grid_for(sides * (sides + 1) / 2, kFullGrid),
                size = blocks * problem.draws;
  const AgreementArgs args{problem, distance_of(problem.kernel), sides, blocks,
                           launcher.zero(launcher.allocate<double>(size), size)};
  launcher.launch(agreement_kernel<T>, blocks, args);
  launcher.launch(join_agreement_kernel, grid_for_indices(problem.draws), args);
}

}  // namespace

void agreement(const Context& context, const AgreementProblem& problem) {
  Launcher::queue(context, [&](const Launcher& launcher) {
    (problem.is_double ? solve<double> : solve<float>)(launcher, problem);
  });
}

}  // namespace fastcal::cuda
