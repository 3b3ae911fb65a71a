// A `ChannelSum`, or the products for its weight's gradient, as pointers.
#pragma once

#include <cstdint>

#include "base/real.h"
#include "ops/conv/cpu/tiles.h"
#include "simd/gemm.h"

namespace skerry::conv {

template <class T>
struct ChannelJob {
  const Tiles* tiles;
  int64_t channels;
  simd::Rows<const T> a;
  simd::Rows<const T> weight = {};
  simd::Rows<const T> other = {};  ///< By target: the residual, or the products' second factor.
  simd::Rows<T> out = {};
  const SumType<T>* affine = nullptr;
  bool relu = false;
  const int32_t* source_counts = nullptr;
  const int32_t* target_counts = nullptr;
  SumType<T>* parts = nullptr;  ///< [tiles, offsets, channels], for the products.
};

}  // namespace skerry::conv
