// What the host hands to the kernels of both engines.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "ops/attention/cuda/sums.cuh"
#include "skerry/runtime/buffer.h"

namespace skerry::attention::gpu {

/// What a pass covers.
struct Route {
  Layout layout;
  Slices slices;
  int64_t group = 1;   ///< So many neighbouring slices add up to one line of the result.
  int64_t width;       ///< Of the result.
  int lanes;           ///< In a team. This sets the order of a dot product's terms.
  bool needs_entries;  ///< Whether the pass reads `Batch::entries`.
};

/// From the tile engine to the gather engine, for each line of the result.
struct Handover {
  uint8_t* is_summed = nullptr;  ///< Whether its tiles are done. If null, no line's are.
  Records records = {};  ///< Their sums. If absent, a line has nothing else, and is finished.

  // The same for each line of each part of a long strip: [slices, most_parts, kTile].
  uint8_t* part_is_summed = nullptr;
  Records parts = {};
};

/// Allocates `count` records for `records`. They last as long as the returned buffer.
template <class Sum>
Buffer<std::byte> allocate(const Context& context, Records& records, int64_t count) {
  Buffer<std::byte> buffer(context, detail::checked_bytes(count, records.stride * sizeof(Sum)));
  records.data = buffer.data();
  return buffer;
}

struct ForwardOperands {
  static constexpr std::string_view kOp = "sparse_attention";

  Attention in;
  PerEntry scores;
  int64_t rows;
};

struct BackwardOperands {
  static constexpr std::string_view kOp = "sparse_attention_backward";

  template <class Sum>
  __device__ RowTerms<Sum>* terms_of(const Slice& slice) const {
    return static_cast<RowTerms<Sum>*>(terms) + slice.index(in.slices) * rows;
  }

  Attention in;
  AttentionGradients grads;
  void* terms;  ///< [slices, rows] of `RowTerms`.
  int64_t rows;
};

}  // namespace skerry::attention::gpu
