#include "network/ops/affine.h"

#include <cmath>

namespace skerry::nn {

Affine Affine::of_batch_norm(const Values& mean, const Values& variance, double epsilon,
                             const Values& weight, const Values& bias) {
  Affine norm;
  for (size_t c = 0; c < mean.size(); ++c) {
    norm.scale.push_back((weight.empty() ? 1 : weight[c]) / std::sqrt(variance[c] + epsilon));
    norm.shift.push_back((bias.empty() ? 0 : bias[c]) - mean[c] * norm.scale[c]);
  }
  return norm;
}

Affine Affine::then(const Affine& next, int64_t channels) const {
  Affine both = *this;
  both.scale.resize(channels, 1);
  both.shift.resize(channels, 0);
  for (size_t c = 0; c < next.scale.size(); ++c) {
    both.scale[c] *= next.scale[c];
    if (both.shift[c] != 0) both.shift[c] *= next.scale[c];  // A scale may be infinite.
  }
  for (size_t c = 0; c < next.shift.size(); ++c) both.shift[c] += next.shift[c];
  return both;
}

}  // namespace skerry::nn
