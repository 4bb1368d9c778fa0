// What Python asks of a backend about scores that are read as they lie. Pointers are on the
// backend's device. The orders of the enums are shared with fastcal/ops/_row_pass.py and _tally.py.
#pragma once

#include "context.h"

namespace fastcal {

enum class Dtype { kFloat64, kFloat32, kBfloat16, kFloat16 };

constexpr int kMaxRowAxes = 4;

// A tensor with any strides, which count elements. Its rows are numbered in row-major order.
struct ScoreView {
  void* data;
  Dtype dtype;
  int64_t classes, class_stride;  // at most 2^24 classes, so that a float can name each
  int axes;
  int64_t sizes[kMaxRowAxes], strides[kMaxRowAxes];  // of the rows, from the innermost axis out
};

// Probabilities are either taken as given, or tempered as the logits that are their logarithms.
enum class Reading { kLogits, kProbs, kTemperedProbs };

struct CarriedRow;  // eight doubles: see math/row_summary.h

// Logits may come a span of classes at a time, in order, so that no row is ever stored whole.
struct ClassSpan {
  int64_t first, classes;  // the span's first class, and the number in a whole row
  CarriedRow* carried;     // [count] from span to span; null for whole rows, and for the gradient
};

struct Rows {
  ScoreView scores;
  Reading reading;
  bool positive_only;  // both of two classes point at P(class 1)
  double inverse_temperature;
  int64_t count, first;   // the rows from `first` on, unless there is an index
  const int64_t* index;   // [count] or null
  const int64_t* labels;  // [count]
  int64_t ignore_index;
  ClassSpan span;
};

// With u a tempered logit less the row's largest, and "others" all classes but the predicted one.
// Probabilities that are taken as given have no entropy, mean, variance or margin.
enum RowField {
  kNll,
  kConfidence,
  kEntropy,
  kBrier,
  kPredicted,
  kMaximum,   // the largest score, as it was given
  kRest,      // the others' sum of e^u
  kSquares,   // the others' sum of e^2u
  kMean,      // of u under the softmax
  kVariance,  // likewise
  kMargin,    // how far the label's logit lies below the largest, before tempering
  kRowFields
};

// Each field is [count], or null if it is not wanted. It is 0 in an ignored row, and NaN in one
// whose scores or label are not valid. In both, the predicted class is -1.
struct RowOutputs {
  bool is_double;
  void* fields[kRowFields];
};

struct RowGradients {
  RowOutputs saved;     // kPredicted and all from kMaximum on, but kVariance
  RowOutputs upstream;  // by kNll, kConfidence, kEntropy and kBrier
  ScoreView logits;     // written; they may be the very scores that are read
};

// Rung k of the ladder is the inverse temperature 2^(k / 2 - 7). With d a logit less the row's
// largest, it holds the rows' weighted sums of ln(sum of e^(rate d)), and of d's mean and variance
// under that softmax.
constexpr int kRungs = 28, kRungFields = 3;

struct LadderProblem {
  Rows rows;                          // valid, none ignored, and at an inverse temperature of 1
  const double *maximum, *predicted;  // [count], from the row pass
  const double* weights;              // [count] and at most 1, or null
  int64_t splits;                     // parts of the rows, which the caller adds up
  double* sums;                       // [splits][kRungs][kRungFields], added to
};

// Sums over the pairs in a bin, of weight w, forecast f and outcome o.
enum BinField {
  kGap,            // w (o - f)
  kWeight,         // w
  kForecast,       // w f
  kOutcome,        // w o
  kSquare,         // w^2
  kSquareOutcome,  // w^2 o
  kCount,          // 1
  kBinFields
};

// Bins of equal width, for each of several sets. Pairs of weight 0 are left out.
struct BinTotals {
  int64_t sets, bins;
  int fields;    // all of them, or only the first two
  double* sums;  // [sets][bins][fields], added to
};

struct TallyProblem {
  int64_t count;
  const double* forecasts;  // [count]
  const uint8_t* outcomes;  // [count], 0 or 1
  const double* weights;    // [count] or null
  const int64_t* sets;      // [count], or null for the first; pairs outside all sets are left out
  BinTotals totals;
};

// Each class is a set, and its pairs are each row's probability of it and whether it is the label.
struct ClassTallyProblem {
  Rows rows;                           // of three classes or more, and not tempered
  const double *maximum, *confidence;  // [count], from the row pass
  const double* weights;               // [count] or null; ignored rows must weigh 0
  BinTotals totals;
};

namespace cpu {
void row_pass(const Context&, const Rows&, const RowOutputs&);
void row_gradient(const Context&, const Rows&, const RowGradients&);
void row_ladder(const Context&, const LadderProblem&);
void tally(const Context&, const TallyProblem&);
void class_tally(const Context&, const ClassTallyProblem&);
}  // namespace cpu

namespace cuda {
void row_pass(const Context&, const Rows&, const RowOutputs&);
void row_gradient(const Context&, const Rows&, const RowGradients&);
void row_ladder(const Context&, const LadderProblem&);
void tally(const Context&, const TallyProblem&);
void class_tally(const Context&, const ClassTallyProblem&);
}  // namespace cuda

}  // namespace fastcal
