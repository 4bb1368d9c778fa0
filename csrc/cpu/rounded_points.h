// Points rounded to 16-bit integers, whose products are exact, and two to a lane.
//
// Rounding moves no distance by more than it moves two points. So a product settles for most pairs
// on which side of a bracket they lie, and only the others need their coordinates subtracted.
#pragma once

#include <vector>

#include "cpu/pair_plan.h"

namespace fastcal::cpu {

class RoundedPoints {
 public:
  // Whether there is enough work to pay for rounding, and not so many axes that it overflows.
  static bool suits(const PointBlocks<float>& points) {
    return points.distance == Distance::kEuclidean && points.count >= 256 && points.dim >= 16 &&
           points.count * points.dim >= 1 << 15 && points.dim <= 1 << 20;
  }

  RoundedPoints(const PointBlocks<float>&, int threads);

  // About which squared distances a scan for `bracket` has to compute, and for what share of all
  // pairs it may do so and still be the quicker scan. The latter is fitted to timings.
  Bracket<float> widened(Bracket<float> bracket) const;
  double break_even_share() const { return 0.17 * double(points_.dim) / double(points_.dim + 60); }

  ScreenWork work_for(Bracket<float>) const;
  const int64_t* order() const { return sources_.data(); }  // about by falling length
  const PairPlan& plan() const { return plan_; }

 private:
  Bracket<double> rounded_distances(Bracket<float>) const;

  PointBlocks<float> points_;
  PairPlan plan_;
  int64_t strip_, words_;
  double scale_, error_;  // the latter bounds that of a scaled distance
  bool has_negatives_;
  Buffer<int32_t> rows_;
  std::vector<int32_t> half_squares_, largest_;
  std::vector<int64_t> sources_;
};

}  // namespace fastcal::cpu
