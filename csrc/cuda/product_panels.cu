// Product sums of more than 128 classes. The vendor's product fills a panel of pairs with dot
// products, a kernel turns those into weights, and a second product applies them.
#include "cuda/product_sum.cuh"

namespace fastcal::cuda {
namespace {

// The second product truncates all along a panel's columns, so those are few.
constexpr int64_t kPanelColumns = std::min(FASTCAL_PANEL_PAIRS / kProductRows, 512);
constexpr int64_t kPanelRows = FASTCAL_PANEL_PAIRS / kPanelColumns;
// A weight meets a residual and a point, each as low by high, high by low and high by high. The
// small products come first, so that they are not truncated against the large ones.
constexpr int kWeights = 6;

struct Panel {
  SplitRows split;
  int64_t first_row, rows, first_column, columns;
  int pass;
  float *dots, *products;  // [rows][columns]
  Float16* weights;        // [rows][kWeights][columns] or null
  Float16* stacked;        // [kWeights][columns][width]: what the weights meet
  float* weighed;          // [rows][width]
  RowParts parts;

  // Of the points (0) or of the residuals (1).
  void multiply(const Launcher& launcher, int vector, float* result) const {
    const int64_t size = split.row_size(), depth = 3 * split.width;
    const Float16* values = split.values + vector * size / 2;
    launcher.multiply({{values + first_row * size + split.width, rows, depth, size, 1},
                       {values + first_column * size, depth, columns, 1, size},
                       result});
  }

  // Calls body(row within the panel, first of 4 columns) in a warp for each row, and then end(row).
  template <class Body, class End>
  FASTCAL_DEVICE void for_each_pack(Body body, End end) const {
    for_each_index(rows * kWarp, [&](int64_t i) {
      for (int column = i % kWarp * 4; column < columns; column += 4 * kWarp)
        body(i / kWarp, column);
      end(i / kWarp);
    });
  }

  FASTCAL_DEVICE Pack<float> pack_of(const float* pairs, int64_t row, int column) const {
    return *reinterpret_cast<const Pack<float>*>(pairs + row * columns + column);
  }
};

__global__ void __launch_bounds__(kBlock) panel_count_kernel(const Panel panel) {
  const KeyCounter counter(*panel.split.state, panel.pass);
  const MedianTag* tags = panel.split.median_tags;
  panel.for_each_pack(
      [&](int64_t row, int column) {
        const Pack<float> dots = panel.pack_of(panel.dots, row, column);
        const int64_t i = panel.first_row + row, j = panel.first_column + column;
        FASTCAL_UNROLL
        for (int k = 0; k < 4; ++k) counter.count(dots.at[k], tags[i], tags[j + k], j + k > i);
      },
      [](int64_t) {});
  counter.flush();
}

FASTCAL_DEVICE float minus_half_square_by_differences(const SplitRows& split, int64_t i,
                                                      int64_t j) {
  const Points<float>& points = split.sum.points;
  const float *first = points.values + i * points.dim, *second = points.values + j * points.dim;
  double square = 0;
  for (int64_t axis = 0; axis < points.dim; ++axis) {
    const double gap = first[axis] - second[axis];
    square += gap * gap;
  }
  const double scale = split.state->scale();
  return float(square * scale * scale / -2);
}

__global__ void __launch_bounds__(kBlock, 2) panel_weigh_kernel(const Panel panel) {
  const SplitRows& split = panel.split;
  if (!kHasTensorCores || !*split.is_done) return;
  const ProductPlan plan = split.state->plan;
  double terms = 0;
  panel.for_each_pack(
      [&](int64_t row, int column) {
        const Pack<float> dots = panel.pack_of(panel.dots, row, column);
        const Pack<float> products = panel.pack_of(panel.products, row, column);
        const int64_t i = panel.first_row + row, j = panel.first_column + column;
        const SumTag own = split.sum_tags[i];
        const Peak peak = split.peaks[i];
        const auto at_peak =
            *reinterpret_cast<const Pack<float>*>(split.tails + peak.axis * split.rows + j);
        float by_residual[4], by_point[4], run = 0;
        FASTCAL_UNROLL
        for (int k = 0; k < 4; ++k) {
          const SumTag other = split.sum_tags[j + k];
          float distance = dots.at[k] + own.minus_half_square + other.minus_half_square;
          if (magnitude(dots.at[k]) > plan.largest_dot && j + k != i) {
            distance = minus_half_square_by_differences(split, i, j + k);
          }
          const float kernel = j + k == i ? 0 : power_of_two(distance * plan.rate) * other.other;
          const Peak other_peak = split.peaks[j + k];
          const float own_there = other_peak.axis == peak.axis
                                      ? peak.value
                                      : split.tails[other_peak.axis * split.rows + i];
          const float term =
              kernel * (products.at[k] + peak.value * at_peak.at[k] + other_peak.value * own_there);
          run += term;
          by_residual[k] = kernel * plan.residual_factor;
          by_point[k] = term * (own.other * plan.point_factor);
        }
        terms += run;
        if (!panel.weights) return;
        const auto write = [&](int weight, const float (&values)[4]) {
          const SplitPair first = SplitPair::of(values[0], values[1]),
                          second = SplitPair::of(values[2], values[3]);
          FASTCAL_UNROLL
          for (int copy = 0; copy < 3; ++copy) {
            Float16* to =
                panel.weights + (row * kWeights + 2 * copy + weight) * panel.columns + column;
            *reinterpret_cast<uint64_t*>(to) = copy == 0 ? uint64_t{second.low} << 32 | first.low
                                                         : uint64_t{second.high} << 32 | first.high;
          }
        };
        write(0, by_residual);
        write(1, by_point);
      },
      [&](int64_t row) {
        const double total = reduce_group(terms, kWarp, Sum{});
        const int64_t i = panel.first_row + row;
        if (threadIdx.x % kWarp == 0) panel.parts.terms[i] += total * split.sum_tags[i].other;
        terms = 0;
      });
}

__global__ void __launch_bounds__(kBlock) panel_stack_kernel(const Panel panel) {
  using Words = Pack<Float16>;
  const SplitRows& split = panel.split;
  const int packs = split.width / 8;
  for_each_index(kWeights * panel.columns * packs, [&](int64_t i) {
    const int64_t weight = i / packs / panel.columns, column = i / packs % panel.columns;
    const int vector = weight % 2 == 0, plane = weight / 2 == 1 ? 1 : 2;
    const Float16* from = split.values + (panel.first_column + column) * split.row_size() +
                          (vector * split.planes + plane) * split.width;
    Words words = reinterpret_cast<const Words*>(from)[i % packs];
    const Peak peak = split.peaks[panel.first_column + column];
    const Float16 part = plane == 1 ? low_part(peak.value) : high_part(peak.value);
    FASTCAL_UNROLL
    for (int k = 0; k < 8; ++k) {
      if (vector == 1 && i % packs * 8 + k == peak.axis) words.at[k] = part;
    }
    reinterpret_cast<Words*>(panel.stacked)[i] = words;
  });
}

__global__ void __launch_bounds__(kBlock) panel_add_kernel(const Panel panel) {
  if (!*panel.split.is_done) return;
  float* descent = panel.parts.descent + panel.first_row * panel.split.width;
  for_each_index(panel.rows * panel.split.width, [&](int64_t i) {
    descent[i] = (panel.first_column == 0 ? 0 : descent[i]) + panel.weighed[i];
  });
}

// The largest panel, with room for its dot products.
Panel first_panel(const Launcher& launcher, const SplitRows& split) {
  Panel panel{};
  panel.split = split;
  panel.rows = std::min(split.rows, kPanelRows);
  panel.columns = std::min(split.rows, kPanelColumns);
  panel.dots = launcher.allocate<float>(panel.rows * panel.columns);
  return panel;
}

// Moves the panel over all pairs, or over those with i < j, and calls body() at each place.
template <class Body>
void for_each_place(Panel& panel, bool upper_only, Body body) {
  const int64_t all = panel.split.rows;
  for (panel.first_column = 0; panel.first_column < all; panel.first_column += kPanelColumns) {
    panel.columns = std::min(all - panel.first_column, kPanelColumns);
    const int64_t end = upper_only ? panel.first_column + panel.columns : all;
    for (panel.first_row = 0; panel.first_row < end; panel.first_row += kPanelRows) {
      panel.rows = std::min(end - panel.first_row, kPanelRows);
      body();
    }
  }
}

}  // namespace

void count_in_panels(const Launcher& launcher, const SplitRows& split, int pass) {
  const Launcher::Scratch scratch(launcher);
  Panel panel = first_panel(launcher, split);
  panel.pass = pass;
  for_each_place(panel, true, [&] {
    panel.multiply(launcher, 0, panel.dots);
    // Each block ends by adding its whole histogram to the others', so it takes many rows.
    launcher.launch(panel_count_kernel, grid_for(panel.rows / 64, kFullGrid), panel);
  });
}

RowParts sum_in_panels(const Launcher& launcher, const SplitRows& split) {
  Panel panel = first_panel(launcher, split);
  panel.products = launcher.allocate<float>(panel.rows * panel.columns);
  panel.parts = {1, launcher.zero(launcher.allocate<double>(split.rows), split.rows), nullptr};
  if (split.sum.per_point) {
    panel.parts.descent = launcher.allocate<float>(split.rows * split.width);
    panel.weights = launcher.allocate<Float16>(panel.rows * kWeights * panel.columns);
    panel.stacked = launcher.allocate<Float16>(kWeights * panel.columns * split.width);
    panel.weighed = launcher.allocate<float>(panel.rows * split.width);
  }
  for_each_place(panel, false, [&] {
    panel.multiply(launcher, 0, panel.dots);
    panel.multiply(launcher, 1, panel.products);
    launcher.launch(panel_weigh_kernel, grid_for_indices(panel.rows * kWarp), panel);
    if (!panel.weights) return;
    const int64_t depth = kWeights * panel.columns;
    if (panel.first_row == 0) {
      launcher.launch(panel_stack_kernel, grid_for_indices(depth * split.width / 8), panel);
    }
    launcher.multiply({{panel.weights, panel.rows, depth, depth, 1},
                       {panel.stacked, depth, split.width, split.width, 1},
                       panel.weighed});
    launcher.launch(panel_add_kernel, grid_for_indices(panel.rows * split.width), panel);
  });
  return panel.parts;
}

}  // namespace fastcal::cuda
