// The one place where scales, shifts and batch norms are folded together.
#pragma once

#include <cstdint>
#include <vector>

namespace skerry::nn {

/// x × scale + shift for each channel, in float64. An empty vector does nothing.
struct Affine {
  using Values = std::vector<double>;

  /// A batch norm in eval mode. Its `weight` and `bias` may be empty.
  static Affine of_batch_norm(const Values& mean, const Values& variance, double epsilon,
                              const Values& weight, const Values& bias);

  /// This one, and then `next`. Both vectors of the result are whole.
  Affine then(const Affine& next, int64_t channels) const;

  Values scale = {};
  Values shift = {};
};

}  // namespace skerry::nn
