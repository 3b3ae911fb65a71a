// Rows of a table, looked up or pooled, and the table's row-sparse gradient.
//
// A table is [height, width], in float32, float64, float16 or bfloat16. Ids are int32 or int64,
// fewer than 2^31 - 1 to a call. Every call checks them, and so waits for the stream.
#pragma once

#include <cstdint>
#include <optional>

#include "skerry/base/api.h"
#include "skerry/rows/selected_rows.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

/// [*ids.shape, width].
SKERRY_API Tensor embedding(const Context& context, const Tensor& ids, const Tensor& weight);

struct EmbeddingOptions {
  std::optional<int64_t> padding_idx = {};  ///< Gets no gradient. -1 is the last row.
  bool scale_grad_by_freq = false;          ///< Divides a row's gradient by its count in `ids`.
};

/// The table's gradient, merged.
SKERRY_API SelectedRows embedding_backward(const Context& context, const Tensor& grad_output,
                                           const Tensor& ids, int64_t height,
                                           const EmbeddingOptions& options = {});

enum class BagMode : uint8_t { kSum, kMean };

struct EmbeddingBagOptions {
  /// Where each bag starts in ids of one axis. Without it, each row of ids of two axes is a bag.
  std::optional<Tensor> offsets = {};
  BagMode mode = BagMode::kMean;
  std::optional<Tensor> per_sample_weights = {};  ///< Shaped like the ids; for sums only.
  bool include_last_offset = false;               ///< `offsets` ends with the number of ids.
  std::optional<int64_t> padding_idx = {};        ///< Is left out of its bag, and not counted.
  bool scale_grad_by_freq = false;
};

/// [bags, width]. An empty bag gives zeros. `out` may be some columns of a wider matrix.
///
/// A uint8 `weight` has 8-bit rows, and gives float32. Each row is its codes, a float32 scale and a
/// float32 offset, and stands for code × scale + offset.
SKERRY_API Tensor embedding_bag(const Context& context, const Tensor& ids, const Tensor& weight,
                                const EmbeddingBagOptions& options = {},
                                const std::optional<Tensor>& out = {});

/// The table's gradient, merged.
SKERRY_API SelectedRows embedding_bag_backward(const Context& context, const Tensor& grad_output,
                                               const Tensor& ids, int64_t height,
                                               const EmbeddingBagOptions& options = {});

/// The gradient of `options.per_sample_weights`.
SKERRY_API Tensor per_sample_weights_backward(const Context& context, const Tensor& grad_output,
                                              const Tensor& ids, const Tensor& weight,
                                              const EmbeddingBagOptions& options);

}  // namespace skerry
