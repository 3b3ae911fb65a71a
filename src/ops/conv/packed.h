// What a `PackedWeight` holds: a weight in the layout that its device's kernels read.
#pragma once

#include <cstdint>
#include <memory>

#include "ops/platform.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::conv {

/// The most terms in a sum of 8-bit products that cannot pass 2^31: 255 × 128 at most, each.
inline constexpr int64_t kMaxIntegerTerms = INT32_MAX / (255 * 128);

struct Packed {
  int64_t depth() const { return shape[shape.size() - 2]; }
  int64_t columns() const { return shape.back(); }

  Dims shape;  ///< [*kernel size, depth, columns]
  int64_t offsets;
  DType dtype;
  DType features;  ///< The same, or for an int8 weight that of the codes which it multiplies.
  Tensor data = {};

  // For the CPU: see `Strips`.
  int64_t strip = 0;
  int terms = 1;
  int code_shift = 0;
  bool is_finite = false;
  bool has_small_pairs = false;  ///< See `simd::kLargestPair`.
};

/// `weight` is on the context's device, and has two axes or more. The work is queued.
std::shared_ptr<const Packed> pack(const Context& context, const Tensor& weight, DType features);

/// A new tensor with the weight's values.
Tensor unpack(const Context& context, const Packed& packed);

// These take and fill [offsets, depth, columns]. On the CPU `weight` may have any strides.
void pack(OnCpu, const Context&, const Tensor& weight, Packed& packed);
void pack(OnCuda, const Context&, const Tensor& weight, Packed& packed);
void unpack(OnCpu, const Context&, const Packed& packed, const Tensor& weight);
void unpack(OnCuda, const Context&, const Packed& packed, const Tensor& weight);

/// `weight` as [offsets, depth, columns]. The CPU packs from any strides, so a weight that is
/// stored as spconv's needs no copy before that.
Tensor by_offset(const Context& context, const Tensor& weight);

}  // namespace skerry::conv
