// A block takes a tile: whole rows end to end, or one part of a wide row. Neighbouring threads take
// neighbouring elements, so lanes are full and accesses coalesce for any class count and alignment.
#pragma once

#include "cuda/cdf_arithmetic.cuh"
#include "cuda/collective.cuh"
#include "math/scores.h"

namespace fastcal::cuda {

// The elements that a thread holds. It evaluates them in pairs, and skips pairs past the tile.
template <class T>
constexpr int kSlots = 32 / sizeof(T);
constexpr int kLeastTile = 2 * kBlock;
template <class T>
constexpr int kTileSize = kSlots<T> * kBlock;
template <class T>
constexpr int kMostTileRows = kTileSize<T> / 2;

// An element's row comes from a multiplication and this shift, which is exact in any tile.
constexpr int kRowShift = 22;

// Rows that lie further apart go one to a tile, so that offsets within a tile fit in 32 bits.
constexpr int64_t kMostStride = 1 << 21;

struct Tiling {
  unsigned count;  // of tiles
  int rows;        // per tile
  int parts;       // per row
  int group_bits;
  unsigned row_multiplier;  // 2^kRowShift / classes, rounded up; 0 if a row has several parts
  bool is_dense;            // no matrix has a gap within a tile
};

// Hiding how it was made lets one instruction add each slot's offset, where it would take four.
template <class Stored>
FASTCAL_DEVICE Stored* global_address(void* data, int64_t offset) {
  Stored* address = static_cast<Stored*>(data) + offset;
#ifdef __CUDA_ARCH__
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
#endif
  return address;
}

template <class T>
struct Tile {
  using Values = T[kSlots<T>];

  // Where a thread's slots lie in any matrix of one stride.
  struct Offsets {
    int64_t of_tile;
    unsigned of_slot[kSlots<T>];
  };
  // The same in a nearly full tile without gaps, where all but the last two are constants.
  struct DenseOffsets {
    int64_t of_tile;
  };

  int64_t first_row;
  int first_column, rows, columns, size;
  unsigned row_multiplier, thread;

  FASTCAL_DEVICE Tile(const CdfProblem& problem, const Tiling& tiling, int64_t row, int part)
      : first_row(row),
        first_column(part * kTileSize<T>),
        rows(int(at_most<int64_t>(problem.rows - row, tiling.rows))),
        columns(at_most(int(problem.classes) - first_column, kTileSize<T>)),
        size(rows * columns),
        row_multiplier(tiling.row_multiplier),
        thread(threadIdx.x) {
#ifdef __CUDA_ARCH__
    asm volatile("" : "+r"(thread));  // Otherwise each slot's index would keep a register for good.
#endif
  }

  // A slot past the tile repeats its last element to the same result, so no access is conditional.
  FASTCAL_DEVICE unsigned element(int slot) const {
    return at_most<unsigned>(slot * kBlock + thread, size - 1);
  }
  FASTCAL_DEVICE unsigned row_of(int slot) const {
    return element(slot) * row_multiplier >> kRowShift;
  }

  // Calls body(slot) on every slot of the pairs in which any thread has an element.
  template <class Body>
  FASTCAL_DEVICE void for_each_slot(Body body) const {
    FASTCAL_UNROLL_ON_DEVICE
    for (int slot = 0; slot < kSlots<T>; ++slot) {
      if (slot > 0 && slot % 2 == 0 && slot * kBlock >= size) return;
      body(slot);
    }
  }

  // Calls body(offsets_for), where offsets_for(stride) gives either kind of offsets.
  template <class Body>
  FASTCAL_DEVICE void visit_layout(const Tiling& tiling, Body body) const {
    if (tiling.is_dense && size > kSureSlots * kBlock) {
      return body([&](int64_t stride) { return DenseOffsets{first_row * stride + first_column}; });
    }
    body([&](int64_t stride) {
      Offsets found{first_row * stride + first_column, {}};
      FASTCAL_UNROLL_ON_DEVICE
      for (int slot = 0; slot < kSlots<T>; ++slot) {
        found.of_slot[slot] = element(slot) + row_of(slot) * (unsigned(stride) - columns);
      }
      return found;
    });
  }

  // Only starts the loads, so that a thread waits once for all its matrices.
  template <class Places>
  FASTCAL_DEVICE void request(void* data, Dtype dtype, const Places& at, Values& values) const {
    const auto load = [&](auto word) {
      for_each_address<decltype(word)>(data, at, [&](int slot, const auto* address) {
        values[slot] = bit_cast<T>(BitsOf<T>{*address});
      });
    };
    is_half<T>(dtype) ? load(uint16_t{}) : load(BitsOf<T>{});
  }

  // Turns the bits that `request` brought into numbers.
  FASTCAL_DEVICE void receive(Matrix matrix, Values& values) const {
    visit_stored<T>(matrix.dtype, [&](auto stored) {
      if constexpr (sizeof stored == 2) {
        FASTCAL_UNROLL_ON_DEVICE
        for (T& value : values)
          value = widen(decltype(stored){uint16_t(bit_cast<uint32_t>(value))});
      }
    });
  }

  template <class Places>
  FASTCAL_DEVICE void write(void* data, Dtype dtype, const Places& at, const Values& values) const {
    visit_stored<T>(dtype, [&](auto stored) {
      using Stored = decltype(stored);
      for_each_address<Stored>(
          data, at, [&](int slot, Stored* address) { *address = narrow<Stored>(values[slot]); });
    });
  }

 private:
  static constexpr int kSureSlots = kSlots<T> - 2;

  template <class Stored, class Body>
  FASTCAL_DEVICE void for_each_address(void* data, const Offsets& at, Body body) const {
    Stored* start = global_address<Stored>(data, at.of_tile);
    for_each_slot([&](int slot) { body(slot, start + at.of_slot[slot]); });
  }

  template <class Stored, class Body>
  FASTCAL_DEVICE void for_each_address(void* data, DenseOffsets at, Body body) const {
    Stored* start = global_address<Stored>(data, at.of_tile);
    FASTCAL_UNROLL_ON_DEVICE
    for (int slot = 0; slot < kSlots<T>; ++slot) {
      body(slot, slot < kSureSlots ? start + thread + slot * kBlock : start + element(slot));
    }
  }
};

}  // namespace fastcal::cuda
