// The exact median distance, by a radix select that never leaves the device.
//
// Each pass computes all distances again, unless they are few, and counts the next 11 bits of the
// keys that match the digits found so far: 3 passes in float32, 6 in float64. A block that has a
// set to itself makes all passes in one launch. Otherwise each is a launch, whose last block
// chooses the digit.
#include "cuda/median.cuh"

#include "cuda/distance_key.cuh"
#include "cuda/radix_select.cuh"
#include "cuda/stored_tiles.cuh"

namespace fastcal::cuda {
namespace {

constexpr int kDigitBits = 11, kBins = 1 << kDigitBits, kBinsPerThread = kBins / kBlock;
// Up to here one block is done before a launch per pass would be.
constexpr int64_t kMaxCountAlone = 128, kMaxDimAlone = 32;

template <class T>
constexpr int kKeyBits = 8 * sizeof(T);
template <class T>
constexpr int kPasses = (kKeyBits<T> + kDigitBits - 1) / kDigitBits;

// The bits of a key that lie below the digit of this pass.
template <class T>
FASTCAL_DEVICE int bits_below(int pass) {
  return at_least(kKeyBits<T> - (pass + 1) * kDigitBits, 0);
}

// What the blocks of one set share. It starts as zeros.
template <class T>
struct Tally {
  Count bins[kBins], not_finite, arrivals;
  Selection<BitsOf<T>> selection;
};

template <class T>
struct MedianArgs {
  Points<T> points;
  Distance distance;
  StoredTiles<T> stored;
  Tally<T>* tallies;  // [batch], or null with one block per set
  int64_t blocks_per_set;
  int first_pass, end_pass;
  double* medians;
};

// Calls count(key, true) once for each nonzero distance in this block's tiles, and count(anything,
// false) to save branches. True if a distance was NaN.
template <class T, class Counter>
FASTCAL_DEVICE bool for_each_key(const MedianArgs<T>& args, int64_t set, Counter count) {
  using Tile = PairTile<T>;
  using Keys = DistanceKey<T>;
  constexpr int kMicro = Tile::kMicro, kSide = Tile::kSide;
  __shared__ typename Tile::Stage stages[2];
  const Points<T> points = args.points.select(set);
  // Tile (first, first + offset) wraps around, so half the offsets reach every pair of sides.
  const int sides = int((points.count + kSide - 1) / kSide);
  const int64_t tiles = int64_t{sides} * (sides + 1) / 2, block = blockIdx.x % args.blocks_per_set;
  const int64_t begin = tiles * block / args.blocks_per_set;
  int first = int(begin % at_least(sides, 1)), offset = int(begin / at_least(sides, 1));
  bool not_finite = false;
  for (int left = int(tiles * (block + 1) / args.blocks_per_set - begin); left > 0; --left) {
    const int64_t first_row = int64_t{first} * kSide;
    const int64_t first_column =
        int64_t{first + offset - (first + offset < sides ? 0 : sides)} * kSide;
    const bool gap =
        !points.counts((threadIdx.x & kSide ? first_row : first_column) + threadIdx.x % kSide);
    Pack<T> squares[kMicro];
    if (args.stored.packs) {
      args.stored.load(set * sides + first, first_column / kSide, 0, squares);
    } else {
      Tile::sum_differences(points, args.distance, {first_row, first_column, 0, points.dim}, T(1),
                            stages, squares);
    }
    Tile::to_squares(args.distance, squares);
    const int64_t row = first_row + Tile::x() * kMicro, column = first_column + Tile::y() * kMicro;
    unsigned pending = (1u << kMicro * kMicro) - 1;  // a bit for each pair
    if (__syncthreads_or(gap) || offset == 0) {
      unsigned rows_in = 0, columns_in = 0;
      FASTCAL_UNROLL
      for (int m = 0; m < kMicro; ++m) {
        rows_in |= points.counts(row + m) << m;
        columns_in |= points.counts(column + m) << m;
      }
      const int lead = offset > 0 ? kSide : (Tile::y() - Tile::x()) * kMicro;
      Tile::for_each_pair([&](int m, int n) {
        // A point that is not finite is paired with itself, in case it is the only one.
        const bool wanted = (m < lead + n) | (squares[n].at[m] != squares[n].at[m]);
        if (!(rows_in >> m & columns_in >> n & wanted)) pending ^= 1u << (n * kMicro + m);
      });
    }
    unsigned counted = 0;
    Tile::for_each_pair([&](int m, int n) {
      const unsigned bit = 1u << (n * kMicro + m);
      const bool ordinary = bool(pending & bit) & Keys::is_ordinary(squares[n].at[m]);
      count(Keys::of_ordinary(squares[n].at[m]), ordinary);
      if (ordinary) counted |= bit;
    });
    for (pending ^= counted; pending; pending &= pending - 1) {
      const int pair = __ffs(pending) - 1;
      const T distance = rescaled_distance(points.values + (row + pair % kMicro) * points.dim,
                                           points.values + (column + pair / kMicro) * points.dim,
                                           points.dim, args.distance);
      not_finite |= distance != distance;
      count(Keys::of_distance(distance), distance > 0);
    }
    if (++first == sides) first = 0, ++offset;
  }
  return not_finite;
}

template <class T>
__global__ void __launch_bounds__(kBlock, sizeof(T) == 4 ? 3 : 2)
    median_kernel(const MedianArgs<T> args) {
  using Key = BitsOf<T>;
  __shared__ unsigned
      bins[kBins + kWarp];  // and one per lane that is never read, in place of a branch
  __shared__ Selection<BitsOf<T>> selection;
  if (args.points.are_skipped()) return;
  const int64_t set = blockIdx.x / args.blocks_per_set;
  Tally<T>* tally = args.tallies ? args.tallies + set : nullptr;
  if (threadIdx.x == 0) selection = tally ? tally->selection : Selection<BitsOf<T>>{};
  bool not_finite = false;
  for (int pass = args.first_pass; pass < args.end_pass; ++pass) {
    for (int bin = threadIdx.x; bin < kBins; bin += kBlock) bins[bin] = 0;
    __syncthreads();  // the bins are clear, and the selection is there
    const Key prefix = selection.prefix, span = ~Key{0} >> pass * kDigitBits;
    const int shift = bits_below<T>(pass);
    not_finite = for_each_key(args, set, [&](Key key, bool counts) {
      const unsigned digit = unsigned((key - prefix) >> shift), spare = kBins + threadIdx.x % kWarp;
      atomicAdd(bins + (counts & (key - prefix <= span) ? digit : spare), 1u);
    });
    not_finite = __syncthreads_or(not_finite);  // and the bins are complete
    if (tally) {
      for (int bin = threadIdx.x; bin < kBins; bin += kBlock) {
        if (bins[bin]) atomicAdd(tally->bins + bin, Count{bins[bin]});
      }
      if (threadIdx.x == 0 && not_finite) atomicAdd(&tally->not_finite, Count{1});
      if (!is_last_to_arrive(&tally->arrivals, args.blocks_per_set)) return;
    }
    Count run[kBinsPerThread];
    FASTCAL_UNROLL
    for (int i = 0; i < kBinsPerThread; ++i) {
      const int bin = threadIdx.x * kBinsPerThread + i;
      run[i] = tally ? atomicExch(tally->bins + bin, Count{0}) : bins[bin];
    }
    choose_digit(run, pass == 0, shift, selection);
  }
  if (threadIdx.x != 0) return;
  if (tally) tally->selection = selection;
  if (args.end_pass < kPasses<T>) return;
  if (tally) not_finite = tally->not_finite;  // as the earlier launches left it, or more
  args.medians[set] = not_finite              ? kNan
                      : selection.prefix == 0 ? 1
                                              : DistanceKey<T>::distance(selection.prefix);
}

}  // namespace

template <class T>
void median_of_distances(const Launcher& launcher, Points<T> points, Distance distance,
                         double* medians) {
  if (points.batch == 0) return;
  const Launcher::Scratch scratch(launcher);
  const int64_t sides = ceil_div(points.count, PairTile<T>::kSide), tiles = sides * (sides + 1) / 2;
  StoredTiles<T> stored{};
  if (has_few_tiles(launcher, points)) {
    PairSum<T> bare{};
    bare.points = points;
    stored = store_tiles(launcher, bare, distance, 0, points.batch * sides);
  }
  const bool small = points.count <= kMaxCountAlone && (points.dim <= kMaxDimAlone || stored.packs);
  // A block must see fewer pairs than its 32-bit bins can count.
  const int64_t per_set = std::max(grid_for(tiles, small ? 1 : ceil_div(kFullGrid, points.batch)),
                                   ceil_div(tiles, 1 << 19));
  MedianArgs<T> args{points, distance, stored, nullptr, per_set, 0, 0, medians};
  if (per_set > 1)
    args.tallies = launcher.zero(launcher.allocate<Tally<T>>(points.batch), points.batch);
  for (; args.first_pass < kPasses<T>; args.first_pass = args.end_pass) {
    args.end_pass = args.tallies ? args.first_pass + 1 : kPasses<T>;
    launcher.launch(median_kernel<T>, points.batch * per_set, args);
  }
}

template void median_of_distances(const Launcher&, Points<float>, Distance, double*);
template void median_of_distances(const Launcher&, Points<double>, Distance, double*);

}  // namespace fastcal::cuda
