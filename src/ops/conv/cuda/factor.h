// The GEMM kernels copy whole, aligned chunks and nothing else. A factor with another layout is
// rewritten once, which costs far less than narrow loads at every offset would.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/conv/cuda/jobs.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::conv {

/// Whether the dense rows of `matrix` are whole, aligned chunks.
bool is_chunked(const Tensor& matrix);

inline MatrixView matrix_view(const Tensor& matrix) {
  return {matrix.raw_data(), matrix.strides()[matrix.ndim() - 2]};
}

struct Factor {
  /// The `count` rows of `matrix` that `list` names, or without a list its first `count`.
  static Factor of_rows(const Context& context, const Tensor& matrix, const int32_t* list,
                        int64_t count);

  /// The `b` of a `RowProduct`, as [offsets × depth, columns].
  static Factor of_weights(const Context& context, const Tensor& weights, bool transpose);

  MatrixView view;
  const int32_t* list = nullptr;  ///< Null once a copy holds the listed rows in their order.
  Buffer<std::byte> copy = {};    ///< Empty if the original serves. Its rows end in zeros.
};

}  // namespace skerry::conv
