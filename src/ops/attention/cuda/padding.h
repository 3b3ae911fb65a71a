// The kernels read vectors in whole, aligned chunks. An operand with another layout is copied once,
// which costs far less than narrow loads at every entry would, and changes no bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "ops/attention/kernels.h"
#include "skerry/runtime/buffer.h"

namespace skerry::attention::gpu {

/// Owns the copies of one call. They are freed in the order of the stream.
class Padding {
 public:
  Padding(std::string_view op, const Context& context, DType dtype, const Slices& slices);

  /// `from`, or a copy whose rows end in zeros. It has a head for each `group` of the call's.
  Vectors chunked(const Vectors& from, int64_t rows, int64_t width, int64_t group = 1);

  /// With `q`, `k` and `v` chunked. Edge vectors are read once, and too large to copy.
  Attention chunked(Attention problem, const Plan& plan);

 private:
  std::string_view op_;
  const Context& context_;
  DType dtype_;
  Slices slices_;
  std::vector<Buffer<std::byte>> copies_;
};

}  // namespace skerry::attention::gpu
