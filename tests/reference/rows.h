// The row ops and the optimisers, as plain loops in float64.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "skerry/base/dims.h"

namespace skerry::reference {

using Values = std::vector<double>;

/// A row-sparse matrix, by row number.
struct RowMap {
  /// Adds `factor` times row `index` of `source` to `row`.
  void add(int64_t row, double factor, const Values& source, int64_t index);

  Dims row_numbers() const;
  Values values() const;
  Values dense(int64_t height) const;

  int64_t width;
  std::map<int64_t, Values> rows = {};
};

RowMap merge(const Dims& rows, const Values& values, int64_t width);

struct Bags {
  Dims ids;
  Dims starts;  ///< And the end.
  bool mean;
  Values weights = {};
  int64_t padding = -1;
};

struct BagResults {
  Values out;
  RowMap grad_table;
  Values grad_weights;
};

BagResults embedding_bag(const Bags& bags, const Values& table, int64_t width, const Values& grad);

struct Turn {
  int64_t node;
  bool bit;
};
using Path = std::vector<Turn>;

Path default_path(int64_t label, int64_t classes);

struct HSigmoidResults {
  Values loss;
  Values grad_x;
  RowMap grad_weight;
  RowMap grad_bias;
};

HSigmoidResults hsigmoid(const std::vector<Path>& paths, const Values& x, const Values& weight,
                         const Values& bias, int64_t width, const Values& grad);

/// A parameter and its state. Each step takes the rows that `g` lists, and no others.
struct Optimizer {
  void lamb(const RowMap& g, bool ratio_by_row, bool always_adapt);
  void adam(const RowMap& g, bool decoupled);
  void sgd(const RowMap& g, double momentum, bool nesterov);
  void rowwise_adagrad(const RowMap& g);

  /// Advances the moments of element `i`, and returns m̂ / (√v̂ + eps).
  double adam_direction(int64_t i, double g);

  Values p;
  Values m;
  Values v;
  double lr;
  double wd;
  double b1 = 0.8;
  double b2 = 0.95;
  double eps = 1e-3;
  int steps = 0;
};

}  // namespace skerry::reference
