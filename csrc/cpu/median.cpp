// The exact median distance, without storing the distances.
//
// A sample of pairs brackets the answer. One pass over all pairs counts those outside the bracket
// and keeps the few inside, from which the answer is selected. If the sample misled, or too many
// fall inside, the pass is repeated on a better bracket: luck decides the time, never the result.
// Among many classes, a pass first screens the pairs by products: see cpu/rounded_points.h.
#include "cpu/median.h"

#include <cmath>
#include <optional>
#include <vector>

#include "backend.h"
#include "cpu/line.h"
#include "cpu/packed_points.h"
#include "cpu/rounded_points.h"

namespace fastcal::cpu {
namespace {

constexpr int64_t kMaxSampleSide = 1024;
constexpr int kBins = 1024;

template <class T>
T largest_magnitude(const T* points, int64_t count, int64_t dim, int threads) {
  // As integers, magnitudes keep their order, NaN comes last and the loop vectorises.
  using Bits = std::make_signed_t<BitsOf<T>>;
  const RowRuns runs(count, dim);
  std::vector<Bits> by_run(runs.count + 1);
  runs.for_each(threads, [&](int64_t run, int64_t begin, int64_t end) {
    Bits largest = 0;
    for (int64_t i = begin * dim; i < end * dim; ++i) {
      largest = std::max(largest, bit_cast<Bits>(magnitude(points[i])));
    }
    by_run[run] = largest;
  });
  return bit_cast<T>(*std::max_element(by_run.begin(), by_run.end()));
}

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

// The squared distances of one random pair from each cell of a grid over the pairs. If the points
// are in order of length, a cell's pairs are mostly alike, and the sample gives a narrower bracket.
template <class T>
class Sample {
 public:
  // Its size balances its own cost against that of the pairs inside the bracket, each of which
  // costs `inside_cost` times as much as one of its own. `order` may be null.
  Sample(const PointBlocks<T>& points, const int64_t* order, double inside_cost, int threads) {
    const int64_t count = points.count;
    const double best = std::cbrt(2 * inside_cost * double(pairs_among(count)));
    side_ = round_up(std::min(int64_t(best) + 1, kMaxSampleSide), 4);
    static_assert(4 * 4 % kWidestVector == 0);
    squares_.resize(side_ * side_);
    const Buffer<int64_t> pairs(2 * squares_.size());
    Draws draw;
    int64_t* pair = pairs.data();
    const double step = double(count) / double(side_),
                 other_step = double(count - 1) / double(side_);
    const auto within = [&](int64_t cell, double width) {
      return int64_t((double(cell) + double(draw(1 << 20)) * 0x1p-20) * width);
    };
    for (int64_t row = 0; row < side_; ++row) {
      for (int64_t column = 0; column < side_; ++column) {
        const int64_t i = within(row, step), other = within(column, other_step);
        const int64_t j = other + (other >= i);
        *pair++ = order ? order[i] : i;
        *pair++ = order ? order[j] : j;
      }
    }
    RowRuns(squares_.size() / kWidestVector, kWidestVector * points.dim)
        .for_each(threads, [&](int64_t, int64_t begin, int64_t end) {
          const int64_t first = begin * kWidestVector, size = (end - begin) * kWidestVector;
          active_kernels<T>().sample_squares(points, &pairs[2 * first], size, &squares_[first]);
        });
  }

  // Where the square with this `share` of all before it should lie.
  Bracket<T> bracket(double share) const {
    std::vector<T> squares = squares_;
    const auto first = squares.begin(), last = squares.end();
    const auto middle = first + int64_t(share * double(squares.size()));
    std::nth_element(first, middle, last);
    const int64_t margin =
        int64_t(FASTCAL_BRACKET_SIGMAS * (std::sqrt(variance_at(*middle)) + 1)) + 1;
    Bracket<T> bracket{0, Number<T>::kLargest};
    if (margin <= middle - first) {
      std::nth_element(first, middle - margin, middle);
      bracket.low = middle[-margin];
    }
    if (margin < last - middle) {
      std::nth_element(middle + 1, middle + margin, last);
      bracket.high = middle[margin];
    }
    return bracket;
  }

  double share_in(Bracket<T> bracket) const {
    int inside = 0;
    for (const T square : squares_) inside += (bracket.low <= square) & (square <= bracket.high);
    return inside / double(squares_.size());
  }

 private:
  // That of the number of squares on one side of `square`. A cell and its mirror image hold the
  // same pairs, so how often they disagree shows it.
  double variance_at(T square) const {
    int64_t below = 0, above = 0;
    for (int64_t row = 0; row < side_; ++row) {
      for (int64_t column = 0; column < row; ++column) {
        const T a = squares_[row * side_ + column], b = squares_[column * side_ + row];
        below += (a < square) != (b < square);
        above += (a > square) != (b > square);
      }
    }
    return double(std::max(below, above)) + double(side_) / 4;  // the diagonal's, at most
  }

  int64_t side_;
  std::vector<T> squares_;
};

// Cuts a bracket into kBins by bit pattern, which orders as the non-negative values do.
template <class T>
class Binning {
 public:
  explicit Binning(Bracket<T> bracket)
      : low_(bit_cast<Bits>(bracket.low)), high_(bit_cast<Bits>(bracket.high)) {
    while ((high_ - low_) >> shift_ >= kBins) ++shift_;
  }
  int bin(T square) const { return int((bit_cast<Bits>(square) - low_) >> shift_); }
  void count(const T* squares, int64_t size, int64_t* histogram) const {
    // In groups, since some processors hold back a load until they know where earlier stores go.
    constexpr int kGroup = 8;
    for (; size >= kGroup; size -= kGroup, squares += kGroup) {
      int bins[kGroup];
      for (int k = 0; k < kGroup; ++k) bins[k] = bin(squares[k]);
      for (const int index : bins) ++histogram[index];
    }
    for (int64_t i = 0; i < size; ++i) ++histogram[bin(squares[i])];
  }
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
  Tally(int64_t room, int64_t tile_size) : room(room), kept(room + tile_size + 1) {}
  int64_t room, kept_count = 0;
  Buffer<T> kept;
  bool overflowed = false;
  BracketCounts counts;
  int64_t histogram[kBins] = {};
};

// `scan(tile, counts, inside)` is Kernels::scan_squares, or its like.
template <class T, class Scan>
std::vector<Tally<T>> scan_tiles(const PairPlan& plan, Bracket<T> bracket, Progress& progress,
                                 Scan scan) {
  std::vector<Tally<T>> tallies;
  tallies.reserve(plan.threads);
  const int64_t room =
      std::min(FASTCAL_KEPT_PER_POINT * plan.count / plan.threads, pairs_among(plan.count));
  for (int t = 0; t < plan.threads; ++t) tallies.emplace_back(room, plan.block * plan.block);
  const Binning<T> binning(bracket);
  parallel_tasks(plan.blocks, plan.threads, [&](int64_t first, int worker) {
    Tally<T>& tally = tallies[worker];
    for (int64_t second = first; second < plan.blocks; ++second) {
      T* inside = &tally.kept[tally.kept_count];
      const int64_t found = scan(Tile{first, second}, tally.counts, inside);
      binning.count(inside, found, tally.histogram);
      tally.overflowed |= tally.kept_count + found > tally.room;
      if (!tally.overflowed) tally.kept_count += found;
      progress.advance(plan.pairs_in({first, second}));
    }
  });
  return tallies;
}

// The passes over all pairs, each by whichever way the sample shows to be quicker.
template <class T>
class Passes {
 public:
  template <class Source>
  Passes(const Source* points, int64_t dim, T scale, const PairPlan& plan, Distance distance)
      : plan_(plan),
        packed_(points, plan.count, dim, scale, plan, distance, RowsOnly{}),
        rounded_(rounded_if_suited()),
        sample_(packed_.view(), rounded_ ? rounded_->order() : nullptr, rounded_ ? 0.25 : 0.125,
                plan.threads) {}

  Bracket<T> first_bracket(int64_t rank) const {
    return sample_.bracket((rank + 0.5) / double(pairs_among(plan_.count)));
  }

  std::vector<Tally<T>> scan(Bracket<T> bracket, Progress& progress) {
    if constexpr (sizeof(T) == 4) {
      if (rounded_ &&
          sample_.share_in(rounded_->widened(bracket)) <= rounded_->break_even_share()) {
        const ScreenWork work = rounded_->work_for(bracket);
        return scan_tiles(rounded_->plan(), bracket, progress,
                          [&](Tile tile, auto& counts, T* inside) {
                            return active_table().screen_squares(work, tile, counts, inside);
                          });
      }
    }
    packed_.fill_axes(plan_);
    return scan_tiles(plan_, bracket, progress, [&](Tile tile, auto& counts, T* inside) {
      return active_kernels<T>().scan_squares(packed_.view(), tile, bracket, counts, inside);
    });
  }

 private:
  std::optional<RoundedPoints> rounded_if_suited() const {
    if constexpr (sizeof(T) == 4) {
      if (RoundedPoints::suits(packed_.view())) return RoundedPoints(packed_.view(), plan_.threads);
    }
    return {};
  }

  const PairPlan& plan_;
  PackedPoints<T> packed_;
  const std::optional<RoundedPoints> rounded_;
  const Sample<T> sample_;
};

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
T select_square(Passes<T>&& passes, int64_t rank, Progress& progress) {
  for (Bracket<T> bracket = passes.first_bracket(rank);;) {
    const std::vector<Tally<T>> tallies = passes.scan(bracket, progress);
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
  const T square = select_square(Passes<T>(points, dim, scale, plan, distance), rank, progress);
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
  const T extent = largest_magnitude(points, count, dim, threads);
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
