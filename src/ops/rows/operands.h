// From tensors to the views that kernels take, and the checks that the row ops share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/check.h"
#include "base/real.h"
#include "ops/rows/jobs.h"
#include "skerry/rows/selected_rows.h"
#include "tensor/layout.h"
#include "tensor/operands.h"

namespace skerry::rows {

/// Positions in a list are int32, as the sort's are, and one more stands for the end.
inline constexpr int64_t kMaxEntries = INT32_MAX - 1;

inline void check_entries(std::string_view op, std::string_view name, int64_t count) {
  if (count > kMaxEntries) {
    fail(op, "{} must have at most {} entries, got {}", name, kMaxEntries, count);
  }
}

/// Checks the device, the dtype and the size of a list of indices, and packs it.
inline Tensor checked_indices(std::string_view op, const Context& context, std::string_view name,
                              const Tensor& indices) {
  Arguments(op, context).check_device(name, indices.device());
  check_dtype<int32_t, int64_t>(op, name, indices.dtype());
  check_entries(op, name, indices.size());
  return packed(context, indices);
}

/// Checks the device, the axes and the dtype of a matrix, and gives it dense rows.
inline Tensor checked_matrix(std::string_view op, const Context& context, std::string_view name,
                             const Tensor& matrix) {
  Arguments(op, context).check(name, matrix, 2);
  check_real(op, name, matrix.dtype());
  return with_dense_rows(context, matrix);
}

inline void check_column(std::string_view op, std::string_view name, const Tensor& column,
                         int64_t length) {
  if (column.shape() != Dims{length} && column.shape() != Dims{length, 1}) {
    fail(op, "{} must have shape [{}] or [{}, 1], got {}", name, length, length, column.shape());
  }
}

inline void check_writable(std::string_view op, std::string_view name, const Tensor& tensor) {
  if (tensor.read_only()) fail(op, "{} is read-only", name);
  if (may_overlap_itself(tensor.shape(), tensor.strides())) {
    fail(op, "elements of {} share memory: shape {}, strides {}", name, tensor.shape(),
         tensor.strides());
  }
}

/// The elements in each row of a tensor whose first axis counts rows.
inline int64_t width_of(const Tensor& tensor) {
  int64_t width = 1;
  for (int axis = 1; axis < tensor.ndim(); ++axis) width *= tensor.shape()[axis];
  return width;
}

/// Whether `matrix_of` can view the tensor.
inline bool is_matrix(const Tensor& tensor) {
  return tensor.ndim() == 2 ? has_dense_rows(tensor) : tensor.is_contiguous() && is_aligned(tensor);
}

inline Tensor as_matrix(const Context& context, const Tensor& tensor) {
  return is_matrix(tensor) ? tensor : clone(context, tensor);
}

inline Indices indices_of(const Tensor& tensor) {
  return tensor.dtype() == DType::kInt64 ? Indices(tensor.data<int64_t>())
                                         : Indices(tensor.data<int32_t>());
}

inline Reals reals_of(const Tensor& tensor) {
  return {static_cast<std::byte*>(const_cast<void*>(tensor.raw_data())), tensor.dtype(),
          static_cast<int>(itemsize(tensor.dtype()))};
}

inline Reals reals_of(const std::optional<Tensor>& tensor) {
  return tensor ? reals_of(*tensor) : Reals{};
}

/// A packed tensor, cut into rows of `width`.
inline Matrix matrix_of(const Tensor& tensor, int64_t width) {
  return {reals_of(tensor), tensor.size() > 0 ? width * itemsize(tensor.dtype()) : 0};
}

inline Matrix matrix_of(const Tensor& tensor) {
  return matrix_of(tensor, tensor.ndim() == 2 ? tensor.strides()[0] : width_of(tensor));
}

/// `merge`, with sums of `dtype` and errors in the name of `op`. It does not convert values that
/// are merged already.
SelectedRows merge_as(std::string_view op, const Context& context, const SelectedRows& x,
                      DType dtype);

}  // namespace skerry::rows
