// Bins of equal width, and what a pair of forecast and outcome adds to its bin.
#pragma once

#include "math/number.h"
#include "score_problems.h"

namespace fastcal {

// Bins are (a, b], and the outer two reach as far as they have to. A forecast that is an edge but
// for rounding, such as 0.2 in float32 or 1 - 0.7, is on it. A NaN goes in the first.
FASTCAL_INLINE int64_t bin_of(double forecast, int64_t bins) {
  const double scaled = forecast * double(bins);
  const int64_t bin = int64_t(at_most(scaled > 0 ? scaled : 0, double(bins - 1)));
  if (!(scaled - double(bin) <= 0x1p-23 * double(bins)) || bin == 0) return bin;
  const double edge = double(bin) / double(bins);
  const bool is_on_edge = forecast <= edge + 0x1p-52 || forecast == float(edge) ||
                          forecast == 1 - double(float(1 - edge));
  return bin - is_on_edge;
}

// No forecast up to this one is past the first bin.
FASTCAL_INLINE double first_edge(const BinTotals& totals) { return 1 / double(totals.bins); }

FASTCAL_INLINE int64_t size_of(const BinTotals& totals) {
  return totals.sets * totals.bins * totals.fields;
}

FASTCAL_INLINE void add_pair(const BinTotals& totals, int64_t set, double forecast, bool outcome,
                             double weight) {
  double* sums = totals.sums + (set * totals.bins + bin_of(forecast, totals.bins)) * totals.fields;
  const double hit = weight * outcome;
  sums[kGap] += hit - weight * forecast;
  sums[kWeight] += weight;
  if (totals.fields < kBinFields) return;
  sums[kForecast] += weight * forecast;
  sums[kOutcome] += hit;
  sums[kSquare] += weight * weight;
  sums[kSquareOutcome] += weight * hit;
  sums[kCount] += 1;
}

// Nearly every entry of a wide row is in the first bin and is not the label. These are the sums
// over such entries, which need no search for their bin.
template <class V>
struct Bulk {
  V forecast, weight, square, count;
};

FASTCAL_INLINE void add_bulk(const BinTotals& totals, int64_t set, const Bulk<double>& bulk) {
  double* sums = totals.sums + set * totals.bins * totals.fields;
  sums[kGap] -= bulk.forecast;
  sums[kWeight] += bulk.weight;
  if (totals.fields < kBinFields) return;
  sums[kForecast] += bulk.forecast;
  sums[kSquare] += bulk.square;
  sums[kCount] += bulk.count;
}

}  // namespace fastcal
