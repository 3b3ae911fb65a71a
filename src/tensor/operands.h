// What every op does with its tensor arguments.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "skerry/runtime/context.h"
#include "skerry/runtime/operation.h"
#include "skerry/tensor.h"

namespace skerry {

/// The checks of one call, whose errors all start with the op's name.
class Arguments {
 public:
  Arguments(std::string_view op, const Context& context) : op_(op), device_(context.device()) {}

  /// `tensor` is on the context's device and has `ndim` axes.
  void check(std::string_view name, const Tensor& tensor, int ndim) const;

  /// `tensor` is on the context's device and has this shape and dtype.
  void check(std::string_view name, const Tensor& tensor, const Dims& shape, DType dtype) const;

  /// The same for an output, which must also be writable and give each element its own address.
  void check_out(const Tensor& out, const Dims& shape, DType dtype) const;

  void check_device(std::string_view name, const Device& device) const;

 private:
  std::string_view op_;
  const Device& device_;
};

/// Whether the elements sit at multiples of their size.
bool is_aligned(const Tensor& tensor);

/// Whether `matrix` is aligned and each of its rows has no gaps. Rows may be any distance apart.
bool has_dense_rows(const Tensor& matrix);

bool overlap(const Tensor& a, const Tensor& b);

/// Whether the two are the same elements in the same places.
bool same_elements(const Tensor& a, const Tensor& b);

/// A new row-major tensor with the same values, on the same device.
Tensor clone(const Context& context, const Tensor& tensor);

/// `tensor` if it is aligned and contiguous, or else a clone.
Tensor packed(const Context& context, const Tensor& tensor);

/// `matrix` if it has dense rows, or else a clone.
Tensor with_dense_rows(const Context& context, const Tensor& matrix);

/// Queues a copy between tensors of one shape, dtype and device that do not overlap.
void copy_elements(const Stream& stream, const Tensor& source, const Tensor& destination);

/// An `Operation` on tensors, inside whose life the work is queued. The work needs only pointers:
/// a tensor made on this stream is freed in its order, and any other is held until the work is
/// done.
class TensorOperation {
 public:
  /// Null entries stand for absent arguments.
  using Tensors = std::initializer_list<const Tensor*>;

  TensorOperation(const Stream& stream, std::string_view name, Tensors reads, Tensors writes);
  TensorOperation(const TensorOperation&) = delete;
  TensorOperation& operator=(const TensorOperation&) = delete;
  ~TensorOperation();

  /// Also holds a plan or the like until the work is done.
  void hold(std::shared_ptr<const void> owner);

 private:
  const Stream& stream_;
  std::shared_ptr<std::vector<std::shared_ptr<const void>>> held_;
  std::optional<Operation> operation_;
};

inline const Tensor* if_present(const std::optional<Tensor>& tensor) {
  return tensor ? &*tensor : nullptr;
}

}  // namespace skerry
