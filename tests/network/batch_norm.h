#pragma once

#include <cmath>
#include <string>

#include "skerry/nn/weights.h"
#include "support/values.h"

namespace skerry::testing {

/// The rows of `values` after the batch normalisation `name`, by its definition.
inline Values normalized(Values values, const Weights& weights, const std::string& name,
                         double eps) {
  const Values scale = download(weights.at(name + ".weight"));
  const Values shift = download(weights.at(name + ".bias"));
  const Values mean = download(weights.at(name + ".running_mean"));
  const Values variance = download(weights.at(name + ".running_var"));
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t c = i % scale.size();
    values[i] = (values[i] - mean[c]) / std::sqrt(variance[c] + eps) * scale[c] + shift[c];
  }
  return values;
}

}  // namespace skerry::testing
