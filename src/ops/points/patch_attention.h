// Attention within patches of sites that follow one another along a curve, as in Point Transformer
// V3, and the rotation that gives queries and keys their positions.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/attention/cpu/patches.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::points {

/// Of places along the curve. The queries are the last of the keys.
using attention::Patch;

struct PatchAttention {
  Tensor qkv;    ///< Dense rows of all the queries' heads, then the keys', then the values'.
  Tensor order;  ///< As `curve_order` gives it.
  int64_t heads;
  double scale;
  Tensor out;
  bool may_round = false;  ///< As in `attention::PatchJob`.
};

/// Each batch item of packed `coords`, whose rows ascend by item, is cut into patches of `size`. If
/// it `shrinks`, that is at most the smallest item's. A last patch takes the keys that it lacks
/// from the one before. Waits.
std::vector<Patch> cut_patches(const Context& context, const Tensor& coords, int64_t size,
                               bool shrinks);

/// On the CPU the stream is inline.
void attend_along_curve(const Context& context, const PatchAttention& job,
                        std::span<const Patch> patches);

/// Each of the first `heads` runs of `width` channels has a third for each axis of `coords`. Its
/// channels i and i + width / 6 are turned by the coordinate times `frequencies[i]`, in float32.
/// `out` gets the other channels as they are, and may be `x`.
void rotate_heads(const Context& context, const Tensor& x, const Tensor& coords, int64_t heads,
                  const Tensor& frequencies, const Tensor& out);

}  // namespace skerry::points
