// The exact median distance, without storing the distances.
//
// A sample of pairs brackets the answer. One pass over all pairs counts those outside the bracket
// and keeps the few inside, from which the answer is selected. If the sample misled, or too many
// fall inside, the pass is repeated on a better bracket: luck decides the time, never the result.
#include "cpu/median.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "backend.h"
#include "cpu/line.h"
#include "cpu/packed_points.h"

namespace fastcal::cpu {
namespace {

constexpr int64_t kMaxSample = 1 << 20;
constexpr int kBins = 1024;

template <class T>
struct Bracket {
  T low, high;
};

// Equal points are found by comparison, because a tiny distance also squares to 0.
template <class T>
int64_t count_equal_pairs(const T* points, int64_t count, int64_t dim) {
  std::vector<const T*> rows(count);
  for (int64_t i = 0; i < count; ++i) rows[i] = points + i * dim;
  std::sort(rows.begin(), rows.end(), [dim](const T* a, const T* b) {
    return std::lexicographical_compare(a, a + dim, b, b + dim);
  });
  int64_t pairs = 0, run = 0;
  for (int64_t i = 1; i < count; ++i) {
    run = std::equal(rows[i], rows[i] + dim, rows[i - 1]) ? run + 1 : 0;
    pairs += run;
  }
  return pairs;
}

template <class T>
Bracket<T> sample_bracket(const PointBlocks<T>& points, int64_t rank, int threads) {
  const double all = double(pairs_among(points.count));
  // This size balances the cost of the sample against that of the pairs inside its bracket.
  const int64_t size =
      round_up(std::min(int64_t(std::pow(all / 4, 2.0 / 3)) + 1, kMaxSample), kWidestVector);
  const Buffer<int64_t> pairs(2 * size);
  Draws draw;
  for (int64_t s = 0; s < size; ++s) {
    const int64_t i = draw(points.count), j = draw(points.count - 1);
    pairs[2 * s] = i;
    pairs[2 * s + 1] = j + (j >= i);
  }
  const Buffer<T> buffer(size);
  T* squares = buffer.data();
  RowRuns(size / kWidestVector, kWidestVector * points.dim)
      .for_each(threads, [&](int64_t, int64_t begin, int64_t end) {
        const int64_t first = begin * kWidestVector, count = (end - begin) * kWidestVector;
        active_kernels<T>().sample_squares(points, &pairs[2 * first], count, squares + first);
      });

  const double share = (rank + 0.5) / all;
  const double margin = FASTCAL_BRACKET_SIGMAS * (std::sqrt(size * share * (1 - share)) + 1);
  const int64_t low = int64_t(size * share - margin), high = int64_t(size * share + margin);
  Bracket<T> bracket{0, Number<T>::kLargest};
  if (high < size) {
    std::nth_element(squares, squares + high, squares + size);
    bracket.high = squares[high];
  }
  if (low >= 0) {
    std::nth_element(squares, squares + low, squares + std::min(high, size));
    bracket.low = squares[low];
  }
  return bracket;
}

// Cuts a bracket into kBins by bit pattern, which orders as the non-negative values do.
template <class T>
class Binning {
 public:
  explicit Binning(Bracket<T> bracket)
      : low_(bit_cast<Bits>(bracket.low)), high_(bit_cast<Bits>(bracket.high)) {
    while ((high_ - low_) >> shift_ >= kBins) ++shift_;
  }
  int bin(T square) const { return int((bit_cast<Bits>(square) - low_) >> shift_); }
  Bracket<T> edges(int bin) const {
    const Bits first = low_ + (Bits(bin) << shift_), last = first + ((Bits{1} << shift_) - 1);
    return {bit_cast<T>(first), bit_cast<T>(std::min(last, high_))};
  }

 private:
  using Bits = BitsOf<T>;
  Bits low_, high_;
  int shift_ = 0;
};

// What one thread saw in a pass.
template <class T>
struct alignas(64) Tally {
  Tally(int64_t room, int64_t tile_size) : room(room), kept(room + tile_size) {}
  int64_t room, kept_count = 0;
  Buffer<T> kept;
  bool overflowed = false;
  BracketCounts counts;
  int64_t histogram[kBins] = {};
};

template <class T>
std::vector<Tally<T>> scan_pairs(const PointBlocks<T>& points, const PairPlan& plan,
                                 Bracket<T> bracket, Progress& progress) {
  std::vector<Tally<T>> tallies;
  tallies.reserve(plan.threads);
  const int64_t room =
      std::min(FASTCAL_KEPT_PER_POINT * points.count / plan.threads, pairs_among(points.count));
  for (int t = 0; t < plan.threads; ++t) tallies.emplace_back(room, plan.block * plan.block);
  const Binning<T> binning(bracket);
  const auto scan = active_kernels<T>().scan_squares;
  parallel_tasks(plan.blocks, plan.threads, [&](int64_t first, int worker) {
    Tally<T>& tally = tallies[worker];
    for (int64_t second = first; second < plan.blocks; ++second) {
      T* inside = &tally.kept[tally.kept_count];
      const int64_t found =
          scan(points, {first, second}, bracket.low, bracket.high, tally.counts, inside);
      for (int64_t i = 0; i < found; ++i) ++tally.histogram[binning.bin(inside[i])];
      tally.overflowed |= tally.kept_count + found > tally.room;
      if (!tally.overflowed) tally.kept_count += found;
      progress.advance(plan.pairs_in({first, second}));
    }
  });
  return tallies;
}

template <class T>
T select_kept(const std::vector<Tally<T>>& tallies, const Binning<T>& binning, int bin,
              int64_t rank) {
  std::vector<T> squares;
  for (const Tally<T>& tally : tallies) {
    std::copy_if(tally.kept.data(), tally.kept.data() + tally.kept_count,
                 std::back_inserter(squares), [&](T square) { return binning.bin(square) == bin; });
  }
  std::nth_element(squares.begin(), squares.begin() + rank, squares.end());
  return squares[rank];
}

// The squared distance with `rank` others before it.
template <class T>
T select_square(const PointBlocks<T>& points, const PairPlan& plan, int64_t rank,
                Progress& progress) {
  for (Bracket<T> bracket = sample_bracket(points, rank, plan.threads);;) {
    const std::vector<Tally<T>> tallies = scan_pairs(points, plan, bracket, progress);
    const auto total = [&](auto read) {
      int64_t sum = 0;
      for (const Tally<T>& tally : tallies) sum += read(tally);
      return sum;
    };
    if (rank < total([](auto& t) { return t.counts.below_low; })) {
      bracket = {0, bracket.low};
      continue;
    }
    if (rank >= total([](auto& t) { return t.counts.through_high; })) {
      bracket = {bracket.high, Number<T>::kLargest};
      continue;
    }
    int64_t left = rank - total([](auto& t) { return t.counts.through_low; });
    if (left < 0) return bracket.low;
    int bin = 0;
    for (; bin < kBins; ++bin) {
      const int64_t in_bin = total([bin](auto& t) { return t.histogram[bin]; });
      if (left < in_bin) break;
      left -= in_bin;
    }
    if (bin == kBins) return bracket.high;
    const Binning<T> binning(bracket);
    if (!total([](auto& t) { return t.overflowed; })) {
      return select_kept(tallies, binning, bin, left);
    }
    bracket = binning.edges(bin);
    if (bracket.low == bracket.high) return bracket.low;
  }
}

// Computes in precision T, on points scaled so that the longest distance just fits when squared.
template <class T, class Source>
double select_distance(const Source* points, int64_t count, int64_t dim, Distance distance,
                       double extent, int64_t rank, int threads, Progress& progress) {
  const double terms = distance == Distance::kEuclidean ? dim : double(dim) * dim;
  const int top = (Number<T>::kBias - 6 - std::ilogb(terms)) / 2;
  const T scale = std::ldexp(T(1), std::min(top - std::ilogb(extent), Number<T>::kBias));
  const PairPlan plan(count, dim, threads);
  const PackedPoints<T> packed(points, count, dim, scale, plan, distance);
  const T square = select_square(packed.view(), plan, rank, progress);
  if (square >= kLeastExactSquare<T>) return std::sqrt(double{square}) / scale;
  // In float64 that takes a median some 1e-298 of the largest coordinate.
  if (sizeof(T) == 8) return kNan;
  return select_distance<double>(points, count, dim, distance, extent, rank, threads, progress);
}

template <class T>
double median_on_line(const T* points, int64_t count, Progress& progress) {
  std::vector<double> sorted;
  sorted.reserve(count);
  for (const Ranked& item : sort_line(points, count)) sorted.push_back(item.point);
  progress.advance(count / 2);
  const double median = line_median(sorted);
  progress.advance(count / 2);
  return median;
}

template <class T>
void solve(const Context& context, const MedianProblem& problem) {
  const PointBatch& points = problem.points;
  Progress progress(context, double(points.batch) * steps_for(points));
  for_each_in_batch(points, context.threads, [&](int64_t index, int threads) {
    const T* values = static_cast<const T*>(points.values) + index * points.count * points.dim;
    problem.medians[index] =
        median_of_distances(values, points.count, points.dim, problem.distance, threads, progress);
  });
}

}  // namespace

template <class T>
double median_of_distances(const T* points, int64_t count, int64_t dim, Distance distance,
                           int threads, Progress& progress) {
  // As integers, magnitudes keep their order, NaN comes last and the loop vectorises.
  BitsOf<T> extent_bits = 0;
  for (int64_t i = 0; i < count * dim; ++i) {
    extent_bits = std::max(extent_bits, bit_cast<BitsOf<T>>(std::abs(points[i])));
  }
  const T extent = bit_cast<T>(extent_bits);
  if (!is_finite(extent)) return kNan;
  if (dim == 1) return median_on_line(points, count, progress);
  const int64_t equal = count_equal_pairs(points, count, dim), apart = pairs_among(count) - equal;
  if (apart == 0) return 1;
  return select_distance<T>(points, count, dim, distance, extent, equal + (apart - 1) / 2, threads,
                            progress);
}

template double median_of_distances(const float*, int64_t, int64_t, Distance, int, Progress&);
template double median_of_distances(const double*, int64_t, int64_t, Distance, int, Progress&);

void median_distance(const Context& context, const MedianProblem& problem) {
  (problem.points.is_double ? solve<double> : solve<float>)(context, problem);
}

}  // namespace fastcal::cpu
