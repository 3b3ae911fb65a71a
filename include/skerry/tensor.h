// A strided array on a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <type_traits>
#include <utility>
#include <vector>

#include "skerry/base/api.h"
#include "skerry/base/dims.h"
#include "skerry/base/dtype.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/context.h"
#include "skerry/runtime/transfer.h"

namespace skerry {

/// Memory that Skerry did not allocate, as `Tensor::wrap` takes it.
struct ExternalMemory {
  const void* data = nullptr;  ///< The element whose indices are all zero. It may be unaligned.
  DType dtype = DType::kFloat32;
  Dims shape = {};
  Dims strides = {};  ///< In elements, of either sign. None means row-major.
  bool read_only = false;
  Stream stream = cpu().default_stream();  ///< Gives the device; the data are ready in its order.
  std::shared_ptr<const void> owner = {};  ///< Held while in use. Without it, the caller does that.
};

/// Python's `start:stop:step`. Negative bounds count from the end, and all are clipped to the axis.
struct Slice {
  std::optional<int64_t> start = {};
  std::optional<int64_t> stop = {};
  int64_t step = 1;
};

/// Copies of a tensor share its elements, which live as long as any copy or queued op needs them.
class SKERRY_API Tensor {
 public:
  /// float32, of shape [0], on the CPU.
  Tensor() = default;

  /// Row-major and not initialised.
  static Tensor empty(const Context& context, Dims shape, DType dtype);
  static Tensor zeros(const Context& context, Dims shape, DType dtype);

  /// A copy of row-major `values` in host memory, such as a `std::vector`.
  template <std::ranges::contiguous_range Values>
  static Tensor from_values(const Context& context, const Values& values, Dims shape) {
    return from_bytes(context, view_of(values).as_bytes(), std::move(shape),
                      dtype_of<std::ranges::range_value_t<Values>>());
  }

  /// The caller's memory, without a copy.
  static Tensor wrap(ExternalMemory memory);

  DType dtype() const { return dtype_; }
  int ndim() const { return static_cast<int>(shape_.size()); }
  const Dims& shape() const { return shape_; }
  const Dims& strides() const { return strides_; }  ///< In elements.
  int64_t size() const { return size_; }
  bool read_only() const { return read_only_; }
  Device& device() const { return stream_.device(); }

  /// The stream on which the tensor was made.
  const Stream& stream() const { return stream_; }

  /// Whether the elements are row-major without gaps.
  bool is_contiguous() const;

  /// The element whose indices are all zero. Throws `TypeError` unless `T` matches the dtype.
  template <class T>
  const T* data() const {
    return static_cast<const T*>(typed_data(dtype_of<T>()));
  }

  /// Also throws `ValueError` if the tensor is read-only.
  template <class T>
  T* mutable_data() const {
    typed_data(dtype_of<T>());
    return static_cast<T*>(mutable_raw_data());
  }

  const void* raw_data() const { return data_; }
  void* mutable_raw_data() const;

  /// From the lowest address of any element to the end of the highest.
  BufferView<const std::byte> footprint() const;

  /// The elements of a contiguous, aligned tensor, for `for_range`, kernels and copies. `T` may be
  /// const.
  template <class T>
  BufferView<T> view() const {
    check_packed();
    if constexpr (std::is_const_v<T>) {
      return {data<T>(), size_, device()};
    } else {
      return {mutable_data<T>(), size_, device()};
    }
  }

  /// The elements in row-major order. Waits for `stream()`.
  template <class T>
  std::vector<T> to_vector() const {
    typed_data(dtype_of<T>());
    std::vector<T> values(size_);
    read_into(view_of(values).as_bytes());
    return values;
  }

  // Views, which share this tensor's elements. A negative axis or index counts from the end.

  Tensor slice(int64_t axis, const Slice& range) const;

  /// The elements at `index` of `axis`, without that axis.
  Tensor select(int64_t axis, int64_t index) const;

  /// Swaps two axes.
  Tensor transpose(int64_t first = -2, int64_t second = -1) const;

  /// Axis i of the result is axis `axes[i]` of this tensor.
  Tensor permute(const Dims& axes) const;

  /// The elements in row-major order, in another shape, of which one extent may be -1. Throws
  /// `ValueError` if no strides describe that; the free function `reshape` copies then.
  Tensor reshape(Dims shape) const;

  /// Repeats the elements along new leading axes and along axes of extent 1.
  Tensor broadcast_to(Dims shape) const;

  /// The parts of complex elements. A real tensor is its own real part, and has no other.
  Tensor real() const;
  Tensor imag() const;

  /// Other elements of the same memory, starting `offset` elements from this tensor's first.
  /// Throws `IndexError` if they reach outside `footprint()`.
  Tensor as_strided(Dims shape, Dims strides, int64_t offset = 0) const;

  /// The same elements as a tensor of another stream of the device, which keeps them until its work
  /// is done. It orders nothing.
  Tensor on(const Stream& stream) const;

  /// The same elements, which cannot be written through the result.
  Tensor as_read_only() const;

  /// A row-major, aligned tensor on the context's device: this one if it is such, or else a queued
  /// copy. Either way the context's stream first waits for `stream()`. A copy from a GPU to the CPU
  /// runs on `stream()`, and is waited for.
  Tensor to(const Context& context) const;

  /// What keeps the elements alive.
  const std::shared_ptr<const void>& owner() const { return owner_; }

 private:
  static Tensor from_bytes(const Context& context, BufferView<const std::byte> bytes, Dims shape,
                           DType dtype);
  const void* typed_data(DType dtype) const;
  Tensor complex_part(int64_t part) const;
  void check_packed() const;
  void read_into(BufferView<std::byte> destination) const;

  std::shared_ptr<const void> owner_;
  Stream stream_ = cpu().default_stream();
  const void* data_ = nullptr;
  Dims shape_ = {0};
  Dims strides_ = {1};
  int64_t size_ = 0;
  DType dtype_ = DType::kFloat32;
  bool read_only_ = false;
};

}  // namespace skerry
