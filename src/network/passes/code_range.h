// The range of each channel's codes.
//
// A channel's scale is folded into the weights that read it. If the samples hardly used the
// channel, those weights would round to 0, and another input that does use it would lose it. So a
// range is widened until its weights are a fair share of the others. That costs little: the
// channel's rounding then matters less than a typical channel's.
#pragma once

#include <span>
#include <vector>

#include "skerry/tensor.h"

namespace skerry::nn {

/// For each channel, how wide one reader lets its range become. `measured` has the largest
/// magnitudes in the samples, and `weight` is packed float32 [..., channels, columns] on the CPU.
std::vector<float> widest_ranges(std::span<const float> measured, const Tensor& weight);

/// The same for a reader that adds the channels to others.
std::vector<float> widest_ranges(std::span<const float> measured);

/// `widest` is the least of the readers'.
float code_scale(float measured, float widest, bool is_unsigned);

}  // namespace skerry::nn
