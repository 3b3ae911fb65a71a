// The checked arguments of an embedding bag.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ops/rows/jobs.h"
#include "skerry/rows/embedding.h"
#include "skerry/runtime/buffer.h"

namespace skerry::rows {

/// The row that `padding_idx` stands for, or -1 without one.
int64_t padding_row(std::string_view op, std::optional<int64_t> padding_idx, int64_t height);

class Bags {
 public:
  /// Waits for the stream. `sums` is the dtype of the weights that it will give.
  Bags(std::string_view op, const Context& context, const Tensor& ids, int64_t height, DType sums,
       const EmbeddingBagOptions& options);

  const Tensor& ids() const { return ids_; }
  int64_t padding() const { return padding_; }
  Segments segments() const { return {starts_.data(), starts_.size() - 1}; }

  /// What the mean of each bag divides by, or null if that is its length.
  const int32_t* counts() const { return counts_.size() > 0 ? counts_.data() : nullptr; }

  /// The bag of each entry.
  Buffer<int32_t> owners() const;

  /// The per-sample weights, or none.
  Tensor given_weights() const;

  /// The share of each entry in the mean of its bag.
  Tensor mean_weights(const Buffer<int32_t>& owners) const;

 private:
  void read_offsets(const Tensor& given, bool includes_last);

  std::string_view op_;
  const Context& context_;
  DType sums_;
  Tensor ids_;
  int64_t padding_;
  std::optional<Tensor> per_sample_weights_;
  Buffer<int32_t> starts_;
  Buffer<int32_t> counts_;
};

}  // namespace skerry::rows
