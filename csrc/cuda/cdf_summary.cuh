// Sums over a row, within a warp and then, for a wide row, among the blocks that hold its parts.
//
// Each of those blocks keeps its part in registers, publishes the part's summary and waits for the
// others'. Tiles are handed out in order, so they normally run at the same time. Nothing promises
// that, so a block that has waited too long evaluates a missing part itself, to the same bits.
#pragma once

#include "cuda/cdf_row.cuh"

namespace fastcal::cuda {

template <class T>
struct RowSummary {
  T sum = 0;       // of the scaled CDFs
  T upstream = 0;  // for Pass::kClassGradient
  Top<T> top = {0, 0};

  // Among `group` threads of a warp, all of which must call it.
  template <Pass Kind>
  FASTCAL_DEVICE void reduce(int group, bool with_top) {
    FASTCAL_UNROLL_BY(1)
    for (int distance = group / 2; distance > 0; distance /= 2) {
      sum += shuffle_xor(sum, distance);
      if constexpr (Kind == Pass::kClassGradient) upstream += shuffle_xor(upstream, distance);
      if (with_top) top = Higher{}(top, shuffle_xor(top, distance));
    }
  }
};

// A summary in memory. Each word shows that it is there by not being 0, so no fence is needed.
template <class T>
class PartSummary {
 public:
  FASTCAL_DEVICE void publish(const RowSummary<T>& summary) {
    const Word words[] = {bit_cast<Word>(summary.sum), bit_cast<Word>(summary.upstream),
                          bit_cast<Word>(summary.top.value), summary.top.column};
    FASTCAL_UNROLL
    for (int k = 0; k < 4; ++k) inverted_[k] = at_least<Word>(~words[k], 1);  // NaN stays NaN.
  }

  // Returns whether it has been published.
  FASTCAL_DEVICE bool add_to(RowSummary<T>& total) const {
    const Word sum = inverted_[0], upstream = inverted_[1];
    const Word top = inverted_[2], column = inverted_[3];
    total.sum += bit_cast<T>(~sum);
    total.upstream += bit_cast<T>(~upstream);
    total.top = Higher{}(total.top, {bit_cast<T>(~top), ~column});
    return (sum != 0) & (upstream != 0) & (top != 0) & (column != 0);
  }

 private:
  using Word = BitsOf<T>;
  volatile Word inverted_[4];
};

// Each poll is a round trip to the L2 cache, so these outlast several tiles.
constexpr int kPatientPolls = 128;
constexpr int kNoPart = -1;

// A whole warp calls this. It gives kNoPart and the row's summary, or a part that is still missing.
template <Pass Kind, class T>
FASTCAL_DEVICE int gather_parts(const PartSummary<T>* published, int parts, int own, int polls,
                                bool with_top, RowSummary<T>& total) {
  // Blocks look for a missing part from different places, so that they seldom choose the same.
  const int start = int(own * 2654435761u % parts);
  for (;;) {
    total = {};
    int nearest = parts;
    FASTCAL_UNROLL_BY(1)
    for (int part = threadIdx.x % kWarp; part < parts; part += kWarp) {
      if (published[part].add_to(total)) continue;
      nearest = at_most(nearest, part - start + (part < start ? parts : 0));
    }
    if (!__any_sync(kWholeWarp, nearest < parts)) break;
    if (--polls <= 0) return (start + reduce_group(nearest, kWarp, Min{})) % parts;
  }
  total.template reduce<Kind>(kWarp, with_top);
  return kNoPart;
}

}  // namespace fastcal::cuda
