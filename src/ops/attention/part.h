// What the ops of skerry/attention/pattern_ops.h share: their checks, shapes and launches.
#pragma once

#include <string_view>

#include "ops/attention/lists.h"
#include "skerry/tensor.h"
#include "tensor/operands.h"

namespace skerry::attention {

/// The tensors of a `ListProduct`, each with the call's leading axes.
struct ListTensors {
  const Tensor* by_line = nullptr;
  const Tensor* by_neighbour = nullptr;
  const Tensor* values = nullptr;  ///< Widened.
  const Tensor* peaks = nullptr;
  const Tensor* shares = nullptr;
  const Tensor* weight = nullptr;
  double slope = 0;
  bool out_is_wide = false;
};

/// One call. Its first argument sets the dtype and the leading axes.
class Part {
 public:
  Part(std::string_view op, const Context& context, const Pattern& pattern, std::string_view name,
       const Tensor& first, int own_axes);

  void check_vectors(std::string_view name, const Tensor& tensor, Lines lines) const;
  void check_values(std::string_view name, const Tensor& tensor) const;

  /// Checks one vector for each slice, and gives it an axis of one row.
  Tensor checked_vector(std::string_view name, const Tensor& tensor) const;

  bool is_empty() const { return slices_.count() == 0 || pattern_.nnz() == 0 || width_ == 0; }

  /// Per-entry numbers as the kernels take them.
  Tensor widened(const Tensor& values) const;

  /// Widened numbers, each over the length of its row.
  Tensor averaged(const Tensor& values) const;

  /// Sums, [..., nnz], in the call's dtype.
  Tensor narrowed(const Tensor& values) const;

  /// Gives sums.
  Tensor sample_products(const Tensor& by_row, const Tensor& by_column) const;

  /// `values` have been widened.
  Tensor sum_neighbours(Lines lines, const Tensor& values, const Tensor& by_neighbour) const;

  /// Gives a vector for each line, or sums for each entry.
  Tensor walk(ListOp op, Lines lines, const ListTensors& tensors) const;

  /// Backward if there is a `gradient`.
  Tensor softmax(const Tensor& input, const Tensor* gradient) const;

 private:
  Dims values_shape() const;
  Dims vectors_shape(Lines lines) const;
  Product product_of(const Tensor& by_line, const Tensor& by_neighbour, const Tensor& values) const;

  template <class Kernel>
  void run(TensorOperation::Tensors reads, const Tensor& out, Kernel kernel) const;

  std::string_view op_;
  const Context& context_;
  const Pattern& pattern_;
  DType dtype_;
  Dims leading_;
  int64_t width_ = 0;
  Slices slices_;
};

}  // namespace skerry::attention
