#include "network/passes/code_range.h"

#include <algorithm>
#include <cmath>

namespace skerry::nn {
namespace {

// Widening adds at most the square of a share to the variance of the rounding. A sum passes its
// channels on to readers that may weigh them otherwise, and so gets less.
constexpr double kShareOfProduct = 0.5;
constexpr double kShareOfSum = 0.125;

/// `effects` are the squares of what a unit of each channel does to the reader's result.
std::vector<float> with_share(double share, std::span<const float> measured,
                              const std::vector<double>& effects) {
  double typical = 0;
  for (size_t c = 0; c < measured.size(); ++c) typical += effects[c] * measured[c] * measured[c];
  typical /= static_cast<double>(measured.size());
  std::vector<float> widest(measured.size(), INFINITY);
  for (size_t c = 0; c < measured.size(); ++c) {
    if (effects[c] > 0 && typical > 0)
      widest[c] = static_cast<float>(std::min(share * std::sqrt(typical / effects[c]), 0x1p100));
  }
  return widest;
}

}  // namespace

std::vector<float> widest_ranges(std::span<const float> measured, const Tensor& weight) {
  const int64_t columns = weight.shape().back();
  const auto for_each_square = [&](auto visit) {
    const float* value = weight.data<float>();
    for (int64_t row = 0; row < weight.size() / columns; ++row) {
      const int64_t channel = row % std::ssize(measured);
      for (int64_t column = 0; column < columns; ++column, ++value)
        visit(channel, column, double{*value} * *value);
    }
  };
  // Each column gets a scale of its own, so all count alike.
  std::vector<double> factors(columns);
  for_each_square([&](int64_t channel, int64_t column, double square) {
    factors[column] += square * measured[channel] * measured[channel];
  });
  for (double& factor : factors) factor = factor > 0 ? 1 / factor : 0;
  std::vector<double> effects(measured.size());
  for_each_square([&](int64_t channel, int64_t column, double square) {
    effects[channel] += square * factors[column];
  });
  return with_share(kShareOfProduct, measured, effects);
}

std::vector<float> widest_ranges(std::span<const float> measured) {
  return with_share(kShareOfSum, measured, std::vector<double>(measured.size(), 1));
}

float code_scale(float measured, float widest, bool is_unsigned) {
  float range = std::isinf(widest) ? measured : std::max(measured, widest);
  if (range == 0) range = 1;
  return std::clamp(range / (is_unsigned ? 255.0F : 127.0F), 0x1p-100F, 0x1p100F);
}

}  // namespace skerry::nn
