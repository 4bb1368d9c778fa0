// The row pass: one read of each row, for its summary and then for its fields.
#include "cuda/score_rows.cuh"
#include "math/row_fields.h"

namespace fastcal::cuda {
namespace {

struct PassArgs {
  Rows rows;
  RowOutputs outputs;
  int group;
};

template <class Stored>
constexpr int kPerPack = 16 / sizeof(Stored);
// A thread loads this many scores before it computes, which keeps enough bytes in flight.
template <class Stored, class T>
constexpr int kPerStep = sizeof(T) == 8 && sizeof(Stored) == 2 ? 16 : 4 * kPerPack<Stored>;
// A thread that has a row to itself takes it in long runs, and what is left in short ones.
constexpr int kPerLongRun = 16, kPerShortRun = 4;

// The 16 bytes at any even address, from the one or two aligned loads that hold them. A thread thus
// gets the same classes wherever its row starts, and equal rows get equal bits.
template <class Stored>
FASTCAL_DEVICE Pack<Stored> load_unaligned(const Stored* from) {
  const unsigned skip = reinterpret_cast<uintptr_t>(from) % 16;
  const auto* aligned = reinterpret_cast<const uint4*>(reinterpret_cast<const char*>(from) - skip);
  const uint4 low = __ldg(aligned), high = __ldg(aligned + (skip > 0));
  unsigned words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  FASTCAL_UNROLL
  for (int k = 0; k < 6; ++k) words[k] = skip & 8 ? words[k + 2] : words[k];
  if constexpr (sizeof(Stored) < 8) {
    FASTCAL_UNROLL
    for (int k = 0; k < 5; ++k) words[k] = skip & 4 ? words[k + 1] : words[k];
  }
  if constexpr (sizeof(Stored) < 4) {
    FASTCAL_UNROLL
    for (int k = 0; k < 4; ++k) words[k] = __funnelshift_r(words[k], words[k + 1], skip % 4 * 8);
  }
  return bit_cast<Pack<Stored>>(uint4{words[0], words[1], words[2], words[3]});
}

template <Reading R, class T>
FASTCAL_DEVICE RowSummary<T> nothing_yet() {
  return {T(kBlankScore<R>), T(1 << 30), 0, 0, 0, 0, 0};
}

template <Reading R, class T, int Count>
FASTCAL_DEVICE RowSummary<T> summarise_step(const T (&scores)[Count], T inverse_temperature) {
  return summarise<R, T>(Count, inverse_temperature, [&](int c) { return scores[c]; });
}

// Of `Count` classes from `first` on, of which the last may be missing unless it is `Full`.
template <Reading R, class T, int Count, bool Full, class Stored>
FASTCAL_DEVICE RowSummary<T> summarise_run(const Rows& rows, const Stored* row, int first) {
  const int64_t stride = rows.scores.class_stride;
  const Stored* next = row + first * stride;
  T scores[Count];
  FASTCAL_UNROLL
  for (int k = 0; k < Count; ++k, next += stride) {
    scores[k] = Full || first + k < int(rows.scores.classes) ? T(widen(*next)) : T(kBlankScore<R>);
  }
  if (!Full && first == 0) scores[0] = score_of<R, T>(rows, row, 0);
  RowSummary<T> part = summarise_step<R>(scores, T(rows.inverse_temperature));
  part.argmax += T(first);
  return part;
}

template <Reading R, class T, class Stored>
FASTCAL_DEVICE RowSummary<T> summarise_alone(const Rows& rows, const Stored* row) {
  const int classes = int(rows.scores.classes);
  const T rate = T(rows.inverse_temperature);
  int first = classes < kPerLongRun ? kPerShortRun : kPerLongRun;
  RowSummary<T> whole = classes < kPerLongRun
                            ? summarise_run<R, T, kPerShortRun, false>(rows, row, 0)
                            : summarise_run<R, T, kPerLongRun, true>(rows, row, 0);
  for (; first + kPerLongRun <= classes; first += kPerLongRun) {
    whole = merge<R>(whole, summarise_run<R, T, kPerLongRun, true>(rows, row, first), rate);
  }
  for (; first < classes; first += kPerShortRun) {
    whole = merge<R>(whole, summarise_run<R, T, kPerShortRun, false>(rows, row, first), rate);
  }
  return whole;
}

// Of one thread's share of a row. The group's threads take turns, a pack of 16 bytes each.
template <Reading R, class T, class Stored>
FASTCAL_DEVICE RowSummary<T> summarise_share(const Rows& rows, const Stored* row, int lane,
                                             int group) {
  constexpr int kWidth = kPerPack<Stored>, kCount = kPerStep<Stored, T>;
  const int classes = int(rows.scores.classes), turn = group * kWidth;
  const int64_t stride = rows.scores.class_stride;
  RowSummary<T> whole = nothing_yet<R, T>();
  for (int first = lane * kWidth; first < classes; first += group * kCount) {
    T scores[kCount];
    const int last = first + (kCount / kWidth - 1) * turn;
    // The aligned loads reach up to a pack past either end, which must still be within the row.
    if (stride == 1 && first > 0 && last + 2 * kWidth <= classes) {
      FASTCAL_UNROLL
      for (int pack = 0; pack < kCount / kWidth; ++pack) {
        const Pack<Stored> loaded = load_unaligned(row + first + pack * turn);
        FASTCAL_UNROLL
        for (int k = 0; k < kWidth; ++k) scores[pack * kWidth + k] = widen(loaded.at[k]);
      }
    } else {
      FASTCAL_UNROLL
      for (int k = 0; k < kCount; ++k) {
        const int c = first + k / kWidth * turn + k % kWidth;
        scores[k] = c < classes ? T(widen(row[c * stride])) : T(kBlankScore<R>);
      }
    }
    RowSummary<T> part = summarise_step<R>(scores, T(rows.inverse_temperature));
    const int k = at_least(int(part.argmax), 0);
    part.argmax = T(first + k / kWidth * turn + k % kWidth);
    whole = merge<R>(whole, part, T(rows.inverse_temperature));
  }
  return whole;
}

template <Reading R, class Stored, class T>
FASTCAL_DEVICE void store_fields(const PassArgs& args, int64_t i, int64_t offset,
                                 const RowSummary<T>& found) {
  const Rows& rows = args.rows;
  const int64_t label = rows.labels[i];
  const bool is_ignored = label == rows.ignore_index;
  CarriedRow whole{{found.maximum, found.argmax, found.rest, found.squares, found.first,
                    found.second, found.least},
                   0};
  const uint64_t c = uint64_t(label) - rows.span.first;
  if (c < uint64_t(rows.scores.classes) && (needs_label_score(args.outputs) || rows.span.carried)) {
    whole.own = score_of<R, T>(rows, static_cast<const Stored*>(rows.scores.data) + offset, c);
  }
  if (R == Reading::kLogits && rows.span.carried) whole = carry(rows, i, whole);
  const RowSummary<double>& row = whole.summary;
  bool counts = !is_ignored && is_class(label, rows.span.classes) && is_sound(row);
  if (R == Reading::kProbs && counts && sum_miss(row) > kSumSlack) {
    counts = rounding_explains<Stored>(sum_miss(row), rows.scores, offset);
  }
  row_fields(R, rows.inverse_temperature, args.outputs, row, double(label), whole.own,
             [&](RowField field, double value) {
               value = counts ? value : stand_in<double>(field, is_ignored);
               if (args.outputs.is_double) {
                 static_cast<double*>(args.outputs.fields[field])[i] = value;
               } else {
                 static_cast<float*>(args.outputs.fields[field])[i] = float(value);
               }
             });
}

template <class Stored, Reading R, bool IsAlone>
__global__ void __launch_bounds__(kBlock, 2) row_pass_kernel(const PassArgs args) {
  using T = ComputeType<Stored, R>;
  const Rows& rows = args.rows;
  const int group = IsAlone ? 1 : args.group;
  for_each_score_row(rows.count, group, [&](int64_t i, int lane, bool exists) {
    const int64_t offset = offset_of(rows, i);
    const Stored* row = static_cast<const Stored*>(rows.scores.data) + offset;
    const bool is_read = exists && rows.labels[i] != rows.ignore_index;
    RowSummary<T> found = nothing_yet<R, T>();
    if constexpr (IsAlone) {
      if (is_read) found = summarise_alone<R, T>(rows, row);
    } else {
      if (is_read) found = summarise_share<R, T>(rows, row, lane, group);
      found = reduce_group(found, group, [&](const RowSummary<T>& a, const RowSummary<T>& b) {
        return merge<R>(a, b, T(rows.inverse_temperature));
      });
    }
    if (exists && lane == 0) store_fields<R, Stored>(args, i, offset, found);
  });
}

}  // namespace

void row_pass(const Context& context, const Rows& rows, const RowOutputs& outputs) {
  Launcher::queue(context, [&](const Launcher& launcher) {
    if (rows.count == 0) return;
    visit_rows(rows, [&](auto stored, auto reading) {
      using Stored = decltype(stored);
      constexpr Reading R = decltype(reading)::value;
      // Two steps or more for each thread, since merging the group costs about as much as a step.
      const int group = threads_per_row(rows.scores, 4 * kPerStep<Stored, ComputeType<Stored, R>>);
      launcher.launch(
          group == 1 ? row_pass_kernel<Stored, R, true> : row_pass_kernel<Stored, R, false>,
          blocks_for_rows(rows.count, group), PassArgs{rows, outputs, group});
    });
  });
}

}  // namespace fastcal::cuda
