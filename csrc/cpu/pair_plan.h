#pragma once

#include <algorithm>
#include <vector>

#include "cpu/batch.h"
#include "cpu/buffer.h"
#include "cpu/kernels.h"
#include "cpu/threads.h"

namespace fastcal::cpu {

// How the pairs of `count` points are cut into tiles and shared out.
struct PairPlan {
  int threads;
  int64_t count, block, blocks;

  PairPlan(int64_t count, int64_t dim, int available, BlockSizes sizes = kPanelBlocks)
      : count(count) {
    constexpr double kWorkPerThread = 2e5, kWorkPerPair = 8;  // the latter in coordinates
    threads = threads_for(0.5 * count * count * (dim + kWorkPerPair), kWorkPerThread, available);
    // A round of the pair sum has about blocks / 2 tiles; each thread should get two.
    const int64_t wanted = threads == 1 ? count : ceil_div(count, 4 * threads);
    block = std::clamp(round_up(wanted, sizes.step), sizes.step, sizes.largest);
    blocks = ceil_div(count, block);
  }

  int64_t pairs_in(Tile tile) const {
    const int64_t columns = std::min(block, count - tile.second * block);
    return tile.first == tile.second ? pairs_among(columns) : block * columns;
  }

  // Where coordinate `axis` of point `index` is in a [blocks][dim][block] array.
  int64_t by_axis(int64_t index, int64_t axis, int64_t dim) const {
    return (index / block * dim + axis) * block + index % block;
  }
};

// A tile adds to the points of both its blocks, so tiles run in rounds within which no block
// appears twice: no locks, no copy per thread, and a fixed order.
template <class Body>
void for_each_tile_in_rounds(const PairPlan& plan, Body body) {
  std::vector<Tile> tiles;
  for (int64_t round = 0; round < plan.blocks; ++round) {
    tiles.clear();
    for (int64_t first = 0; first < plan.blocks; ++first) {
      const int64_t second = (round + plan.blocks - first) % plan.blocks;
      if (first <= second) tiles.push_back({first, second});
    }
    // Diagonal tiles are half the work, so they go last and even out the threads.
    std::partition(tiles.begin(), tiles.end(), [](Tile t) { return t.first != t.second; });
    parallel_tasks(tiles.size(), plan.threads,
                   [&](int64_t task, int worker) { body(tiles[task], worker); });
  }
}

}  // namespace fastcal::cpu
