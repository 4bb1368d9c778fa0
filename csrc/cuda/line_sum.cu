// Kernel sums on a line, right to rounding at any bandwidth, by a tree over the sorted points.
//
// Each node summarises its points in a few coefficients. A point takes the largest nodes that serve
// it, and its nearest neighbours one by one. It never takes a node that holds it, since subtracting
// its own term would leave no digits of much smaller ones.
#include "cuda/line.cuh"
#include "cuda/pair_parts.cuh"

namespace fastcal::cuda {
namespace {

constexpr int kLeaf = 16, kChildren = 4;

// The sum over the other points of kernel times value, and its slope by a position in bandwidths.
struct Field {
  double height = 0, slope = 0;
};

// The first and last point of a node.
struct Extent {
  double first, last;

  FASTCAL_DEVICE double centre() const { return first + (last - first) / 2; }
  FASTCAL_DEVICE double radius() const { return at_least(centre() - first, last - centre()); }
};

// With t and b in bandwidths from a node's centre, exp(-(t - b)^2 / 2) is exp(-t^2 / 2) times the
// sum over k of He_k(t) b^k / k!. A node holds the sums of value times b^k / k!.
struct Gaussian {
  static constexpr int kTerms = 32;
  static constexpr double kReach = 38;  // in bandwidths; from there on the kernel is 0
  double bandwidth;

  FASTCAL_DEVICE bool summarises(Extent node) const { return node.radius() <= bandwidth; }
  FASTCAL_DEVICE bool serves(Extent node, double) const { return summarises(node); }

  FASTCAL_DEVICE double from_point(Extent node, double point, int term) const {
    const double offset = (point - node.centre()) / bandwidth;
    double power = 1, factorial = 1;
    for (int k = 1; k <= term; ++k) power *= offset, factorial *= k;
    return power / factorial;
  }

  // The binomial theorem moves the centre exactly.
  FASTCAL_DEVICE double from_child(Extent node, Extent child, const double* terms, int term) const {
    const double shift = (child.centre() - node.centre()) / bandwidth;
    double sum = terms[0];
    for (int k = 1; k <= term; ++k) sum = sum * shift / (term - k + 1) + terms[k];
    return sum;
  }

  static FASTCAL_DEVICE void add_point(double t, double value, Field& field) {
    const double height = value * exponential(-0.5 * t * t);
    field.height += height;
    field.slope -= t * height;
  }

  FASTCAL_DEVICE void add_node(Extent node, const double* terms, double here, Field& field) const {
    const double t = (here - node.centre()) / bandwidth, radius = node.radius();
    // Term k is at most radius^k / sqrt(k!), so these leave out less than 2e-18.
    const int used = radius < 0.01 * bandwidth ? 8 : radius < 0.1 * bandwidth ? 13 : kTerms;
    double hermite = 1, next = t, height = 0, slope = 0;
    for (int k = 0; k < used; ++k) {
      height += terms[k] * hermite;
      slope -= terms[k] * next;
      const double after = t * next - (k + 1) * hermite;
      hermite = next, next = after;
    }
    const double gaussian = exponential(-0.5 * t * t);
    field.height += gaussian * height;
    field.slope += gaussian * slope;
  }
};

// The kernel factors over gaps, so a node holds its field at its first point and at its last.
struct Laplacian {
  static constexpr int kTerms = 2;
  static constexpr double kReach = 710;
  double bandwidth;

  FASTCAL_DEVICE bool summarises(Extent) const { return true; }
  // Points at distance 0 add to the height but not to the slope, so they are not mixed with others.
  FASTCAL_DEVICE bool serves(Extent node, double here) const {
    return node.last < here || node.first > here || node.first == node.last;
  }

  FASTCAL_DEVICE double from_point(Extent node, double point, int term) const {
    return exponential((term == 0 ? node.first - point : point - node.last) / bandwidth);
  }

  FASTCAL_DEVICE double from_child(Extent node, Extent child, const double* terms, int term) const {
    return terms[term] * from_point(node, term == 0 ? child.first : child.last, term);
  }

  static FASTCAL_DEVICE void add_point(double t, double value, Field& field) {
    const double height = value * exponential(-magnitude(t));
    field.height += height;
    field.slope -= sign(t) * height;
  }

  FASTCAL_DEVICE void add_node(Extent node, const double* terms, double here, Field& field) const {
    const bool is_behind = node.last < here;
    add_point((here - (is_behind ? node.last : node.first)) / bandwidth, terms[is_behind], field);
  }
};

FASTCAL_INLINE int64_t span_at(int level) { return int64_t{kLeaf} << 2 * level; }

// Where a level's nodes start. Each has a quarter of the last one's room, and two more for
// rounding.
FASTCAL_INLINE int64_t first_node(int64_t count, int level) {
  const int64_t all = (count / kLeaf + 1) * 4 / 3;
  return all - (all >> 2 * level) + 2 * level;
}

template <class T>
struct TreeArgs {
  SortedLines lines;
  PairSum<T> sum;
  bool squared;   // sums the terms' squares: the same kernel at a narrower bandwidth
  double* terms;  // [batch][nodes][kTerms]
  int levels, level;
  int64_t blocks_per_set;
  double* block_sums;
};

// One set's tree, as one block sees it.
template <class T, class Series>
struct Tree {
  const TreeArgs<T>& args;
  const int64_t set = blockIdx.x / args.blocks_per_set;
  const Line line = args.lines.select(set);
  const double narrowing = !args.squared ? 1 : args.sum.kernel == Kernel::kRbf ? kSqrt2 : 2;
  const Series series{args.sum.bandwidths.of(set) / narrowing};

  // Calls body(i) for each i below `count`, shared among the threads of the set's blocks.
  template <class Body>
  FASTCAL_DEVICE void for_each(int64_t count, Body body) const {
    const int64_t first = blockIdx.x % args.blocks_per_set * kBlock + threadIdx.x;
    for (int64_t i = first; i < count; i += args.blocks_per_set * kBlock) body(i);
  }

  FASTCAL_DEVICE double value(int64_t i) const {
    const double value = args.sum.residuals.values[set * args.lines.count + line.order[i]];
    return args.squared ? value * value : value;
  }

  FASTCAL_DEVICE int64_t end_of(int level, int64_t begin) const {
    return at_most(begin + span_at(level), line.size);
  }

  // A node is named by its level and its first point.
  FASTCAL_DEVICE Extent extent(int level, int64_t begin) const {
    return {line.points[begin], line.points[end_of(level, begin) - 1]};
  }

  FASTCAL_DEVICE double* terms(int level, int64_t begin) const {
    const int64_t count = args.lines.count, node = begin / kLeaf >> 2 * level;
    return args.terms + (set * first_node(count, args.levels) + first_node(count, level) + node) *
                            Series::kTerms;
  }

  FASTCAL_DEVICE Field field_at(int64_t i) const {
    const double here = line.points[i], reach = Series::kReach * series.bandwidth;
    Field field;
    int level = args.levels - 1;
    for (int64_t begin = 0; begin < line.size;) {
      const int64_t end = end_of(level, begin);
      const Extent node = extent(level, begin);
      if (node.first - here > reach) break;
      if (here - node.last > reach) {
        // The whole node is too far behind.
      } else if ((i < begin || i >= end) && series.serves(node, here)) {
        series.add_node(node, terms(level, begin), here, field);
      } else if (level > 0) {
        --level;
        continue;
      } else {
        for (int64_t j = begin; j < end; ++j) {
          const double gap = here - line.points[j];
          if (j == i || magnitude(gap) > reach) continue;
          Series::add_point(gap / series.bandwidth, value(j), field);
        }
      }
      begin = end;
      while (level + 1 < args.levels && (begin & (span_at(level + 1) - 1)) == 0) ++level;
    }
    return field;
  }
};

// A thread for each coefficient of one level.
template <class T, class Series>
__global__ void __launch_bounds__(kBlock, 2) summarise_kernel(const TreeArgs<T> args) {
  const Tree<T, Series> tree{args};
  const int level = args.level;
  const int64_t nodes = (tree.line.size + span_at(level) - 1) / span_at(level);
  tree.for_each(nodes * Series::kTerms, [&](int64_t index) {
    const int term = int(index % Series::kTerms);
    const int64_t begin = index / Series::kTerms * span_at(level), end = tree.end_of(level, begin);
    const Extent node = tree.extent(level, begin);
    if (!tree.series.summarises(node)) return;
    double sum = 0;
    for (int64_t j = begin; j < end; j += level == 0 ? 1 : span_at(level) / kChildren) {
      sum += level == 0 ? tree.value(j) * tree.series.from_point(node, tree.line.points[j], term)
                        : tree.series.from_child(node, tree.extent(level - 1, j),
                                                 tree.terms(level - 1, j), term);
    }
    tree.terms(level, begin)[term] = sum;
  });
}

template <class T, class Series>
__global__ void __launch_bounds__(kBlock) field_kernel(const TreeArgs<T> args) {
  const Tree<T, Series> tree{args};
  const bool is_valid = is_bandwidth(tree.series.bandwidth);  // or no node could be skipped
  double total = 0;
  tree.for_each(args.lines.count, [&](int64_t i) {
    const Field field = is_valid && i < tree.line.size ? tree.field_at(i) : Field{};
    const double value = tree.value(i);
    total += value * field.height;
    if (!args.sum.per_point || args.squared) return;
    const bool pulls = args.sum.wanted == PerPoint::kDescent;
    args.sum.per_point[tree.set * args.lines.count + tree.line.order[i]] =
        field.height - (pulls ? value * field.slope / tree.series.bandwidth : 0);
  });
  total = reduce_group(total, kBlock, Sum{});
  if (threadIdx.x == 0) args.block_sums[blockIdx.x] = total;
}

template <class T, class Series>
void solve(const Launcher& launcher, const SortedLines& lines, const PairSum<T>& sum) {
  const Launcher::Scratch scratch(launcher);
  const int64_t per_set = grid_for(ceil_div(lines.count, kBlock), ceil_div(kFullGrid, lines.batch));
  TreeArgs<T> args{lines, sum, false, nullptr, 1, 0, per_set, nullptr};
  while (span_at(args.levels) < lines.count) ++args.levels;
  args.terms = launcher.allocate<double>(lines.batch * first_node(lines.count, args.levels) *
                                         Series::kTerms);
  const auto sum_terms = [&](bool squared) {
    args.squared = squared;
    args.block_sums = launcher.allocate<double>(lines.batch * per_set);
    for (args.level = 0; args.level < args.levels; ++args.level) {
      launcher.launch(summarise_kernel<T, Series>, lines.batch * per_set, args);
    }
    launcher.launch(field_kernel<T, Series>, lines.batch * per_set, args);
    return args.block_sums;
  };
  double* sums = sum_terms(false);
  double* squares = sum.wanted == PerPoint::kSmoothed ? sum_terms(true) : nullptr;
  gather(launcher, sum, PairParts<T>{per_set, 1, sums, squares});
}

}  // namespace

template <class T>
void sum_lines(const Launcher& launcher, const SortedLines& lines, const PairSum<T>& sum) {
  (sum.kernel == Kernel::kRbf ? solve<T, Gaussian> : solve<T, Laplacian>)(launcher, lines, sum);
}

template void sum_lines(const Launcher&, const SortedLines&, const PairSum<float>&);
template void sum_lines(const Launcher&, const SortedLines&, const PairSum<double>&);

}  // namespace fastcal::cuda
