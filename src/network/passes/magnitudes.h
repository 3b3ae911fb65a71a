// The magnitudes that calibration has seen in each channel of a value.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "skerry/tensor.h"

namespace skerry::nn {

class Magnitudes {
 public:
  /// `values` is packed float32 [..., channels] on the CPU, and finite.
  void add(const Tensor& values);

  /// Each channel's largest, but for a few strays far above the rest. Those would make the codes
  /// coarse for every other value, and the overflow keeps them anyway.
  std::vector<float> ranges() const;

 private:
  struct Octave {
    int64_t count = 0;
    float largest = 0;
  };
  using Octaves = std::array<Octave, 256>;  ///< By exponent. The first has the zeros.

  float range_of(const Octaves& octaves) const;

  std::vector<Octaves> channels_;
  int64_t rows_ = 0;
};

}  // namespace skerry::nn
