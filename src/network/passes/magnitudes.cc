#include "network/passes/magnitudes.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace skerry::nn {
namespace {

// A stray lies more than this many octaves above nine tenths of the values that are not zero.
constexpr int kOctavesToStray = 3;

// Each value in the overflow costs time, so no more than these count as strays.
constexpr int64_t kRowsPerStray = 500;
constexpr int64_t kStraysOfSmallSamples = 64;

}  // namespace

void Magnitudes::add(const Tensor& values) {
  channels_.resize(values.shape().back());
  const int64_t rows = values.size() / std::ssize(channels_);
  const float* value = values.data<float>();
  for (int64_t row = 0; row < rows; ++row) {
    for (Octaves& octaves : channels_) {
      const float magnitude = std::abs(*value++);
      Octave& own = octaves[std::bit_cast<uint32_t>(magnitude) >> 23];
      own = {own.count + 1, std::max(own.largest, magnitude)};
    }
  }
  rows_ += rows;
}

std::vector<float> Magnitudes::ranges() const {
  std::vector<float> all(channels_.size());
  std::ranges::transform(channels_, all.begin(), [&](const Octaves& own) { return range_of(own); });
  return all;
}

float Magnitudes::range_of(const Octaves& octaves) const {
  const auto highest_with_more_than = [&](int64_t above) {
    int octave = std::ssize(octaves) - 1;
    while (octave > 0 && (above -= octaves[octave].count) >= 0) --octave;
    return octave;
  };
  const int typical = highest_with_more_than((rows_ - octaves[0].count) / 10);
  const int spared = highest_with_more_than(std::max(rows_ / kRowsPerStray, kStraysOfSmallSamples));
  int last = std::min<int>(std::max(typical + kOctavesToStray, spared), std::ssize(octaves) - 1);
  while (last > 0 && octaves[last].count == 0) --last;
  return octaves[last].largest;
}

}  // namespace skerry::nn
