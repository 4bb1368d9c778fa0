// How a row's classes are dealt out to threads, and how they are read and written.
#pragma once

#include "cuda/collective.cuh"

namespace fastcal::cuda {

constexpr int kPerThread = 4;

struct RowLayout {
  int group_bits;
  bool packed;  // every matrix allows 16-byte accesses, so a thread takes adjacent classes

  FASTCAL_INLINE int group() const { return 1 << group_bits; }  // threads per row
  FASTCAL_INLINE int rows_per_block() const { return kBlock >> group_bits; }
};

// The classes that one thread holds at a time.
template <int Width>
struct Slots {
  static constexpr int kWidth = Width;
  int first, step;
  int limit;  // the class count, or 0 if the thread has no row
  bool packed;

  FASTCAL_DEVICE int column(int slot) const { return first + slot * step; }
  FASTCAL_DEVICE bool filled(int slot) const { return column(slot) < limit; }

  // Starts the loads from all the matrices together, so that the thread waits for memory once.
  // The first `Present` are known not to be null. Empty slots and null matrices give 0.
  template <int Present, class T, int Count>
  FASTCAL_DEVICE void read(const Matrix (&matrices)[Count], int64_t row,
                           Pack<T, Width> (&packs)[Count]) const {
    FASTCAL_UNROLL
    for (int k = 0; k < Count; ++k) packs[k] = {};
    if (!filled(0)) return;
    const auto each_matrix = [&](auto load) {
      FASTCAL_UNROLL
      for (int k = 0; k < Count; ++k) {
        if (k < Present || matrices[k].data) load(packs[k], start<T>(matrices[k], row));
      }
    };
    if (packed) {
      return each_matrix([](auto& pack, const T* values) {
        pack = *reinterpret_cast<const Pack<T, Width>*>(values);
      });
    }
    each_matrix([&](auto& pack, const T* values) {
      FASTCAL_UNROLL
      for (int slot = 0; slot < Width; ++slot) {
        if (filled(slot)) pack.at[slot] = values[slot * step];
      }
    });
  }

  // Writes value(k, slot) for each filled slot to each matrix k that is not null.
  template <class T, int Count, class Value>
  FASTCAL_DEVICE void write(const Matrix* matrices, int64_t row, Value value) const {
    if (!filled(0)) return;
    FASTCAL_UNROLL
    for (int k = 0; k < Count; ++k) {
      if (!matrices[k].data) continue;
      T* values = start<T>(matrices[k], row);
      Pack<T, Width> pack;
      FASTCAL_UNROLL
      for (int slot = 0; slot < Width; ++slot) pack.at[slot] = value(k, slot);
      if (Width > 1 && packed) {
        store_wide(values, pack);
        continue;
      }
      FASTCAL_UNROLL
      for (int slot = 0; slot < Width; ++slot) {
        if (filled(slot)) values[slot * step] = pack.at[slot];
      }
    }
  }

  template <class T>
  FASTCAL_DEVICE T* start(Matrix matrix, int64_t row) const {
    return static_cast<T*>(matrix.data) + (row * matrix.stride + first);
  }
};

}  // namespace fastcal::cuda
