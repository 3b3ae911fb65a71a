// Attention within patches of sites that follow one another along a curve, as in Point Transformer
// V3, and the rotation that gives queries and keys their positions.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::points {

/// Places along the curve. The queries are the last of the keys.
struct Patch {
  int64_t first_key;
  int64_t first_query;
  int64_t end;
};

struct PatchAttention {
  Tensor qkv;    ///< Dense rows of all the queries' heads, then the keys', then the values'.
  Tensor order;  ///< As `curve_order` gives it.
  int64_t heads;
  double scale;
  Tensor out;

  /// Whether the factors of its products may be rounded to bfloat16, where that is faster.
  bool may_round = false;
};

/// Each batch item of packed `coords`, whose rows ascend by item, is cut into patches of `size`. If
/// it `shrinks`, that is at most the smallest item's. A last patch takes the keys that it lacks
/// from the one before. Waits.
std::vector<Patch> cut_patches(const Context& context, const Tensor& coords, int64_t size,
                               bool shrinks);

/// On the CPU the stream is inline.
void attend_in_patches(const Context& context, const PatchAttention& job,
                       std::span<const Patch> patches);

/// The same on the CPU, for float32 or bfloat16.
void attend_in_lanes(const Context& context, const PatchAttention& job,
                     std::span<const Patch> patches);

/// Each of the first `heads` runs of `width` channels has a third for each axis of `coords`. Its
/// channels i and i + width / 6 are turned by the coordinate times `frequencies[i]`, in float32.
/// `out` gets the other channels as they are, and may be `x`.
void rotate_heads(const Context& context, const Tensor& x, const Tensor& coords, int64_t heads,
                  const Tensor& frequencies, const Tensor& out);

}  // namespace skerry::points
