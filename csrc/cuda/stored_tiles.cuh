// Tiles of squared distances and of residuals' products, summed ahead of the kernel that uses them.
//
// With many classes, several blocks need each tile. With few rows, several blocks can share in
// summing it. Either way the device is filled, and no tile is summed twice.
#pragma once

#include "cuda/pair_sum.cuh"
#include "cuda/pair_tile.cuh"

namespace fastcal::cuda {

// A strip is one row of tiles. Strips are numbered through all the sets of a batch.
template <class T>
struct StoredTiles {
  using Tile = PairTile<T>;
  using Square = Pack<T>[Tile::kMicro];

  Pack<T>* packs;  // [strips][sides][kinds][kMicro][kBlock], or null if nothing is stored
  int64_t first_strip, strips, sides;
  int kinds;  // 1 for distances alone, and 2 with products

  FASTCAL_INLINE int64_t size() const { return strips * sides * kinds * Tile::kMicro * kBlock; }

  // Where this thread's square starts.
  FASTCAL_DEVICE int64_t place(int64_t strip, int64_t side, int kind) const {
    const int64_t tile = (strip - first_strip) * sides + side;
    return (tile * kinds + kind) * Tile::kMicro * kBlock + threadIdx.x;
  }

  FASTCAL_DEVICE void load(int64_t strip, int64_t side, int kind, Square& to) const {
    FASTCAL_UNROLL
    for (int n = 0; n < Tile::kMicro; ++n) to[n] = packs[place(strip, side, kind) + n * kBlock];
  }
};

// Whether a block for each tile would leave most of the device idle for long.
template <class T>
bool has_few_tiles(const Launcher& launcher, const Points<T>& points) {
  const double side = std::max<int64_t>(points.count, PairTile<T>::kSide);
  const double few = launcher.few_rows();
  return points.count > 0 && points.dim > 32 && points.batch * side * side <= few * few;
}

// Allocates and fills these strips. Without residuals, the sum gives only its points, unscaled.
template <class T>
StoredTiles<T> store_tiles(const Launcher&, const PairSum<T>&, Distance, int64_t first_strip,
                           int64_t strips);

}  // namespace fastcal::cuda
