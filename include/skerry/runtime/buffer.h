// Typed memory on any device: `Buffer` owns, `BufferView` does not.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <type_traits>
#include <utility>

#include "skerry/base/api.h"
#include "skerry/runtime/context.h"
#include "skerry/runtime/device.h"

namespace skerry {

namespace detail {

/// `count` × `element_bytes`. Throws if `count` is negative or the product wraps.
SKERRY_API int64_t checked_bytes(int64_t count, int64_t element_bytes);
SKERRY_API void check_subview(int64_t offset, int64_t count, int64_t size);

/// An untyped block that goes back to its allocator in the order of its stream.
class SKERRY_API Allocation {
 public:
  Allocation() = default;
  Allocation(const Context& context, int64_t bytes);
  static Allocation zeroed(const Context& context, int64_t bytes);
  static Allocation pinned(Device& device, int64_t bytes);

  Allocation(Allocation&& other) noexcept
      : context_(std::move(other.context_)),
        data_(std::exchange(other.data_, nullptr)),
        bytes_(std::exchange(other.bytes_, 0)) {}

  Allocation& operator=(Allocation other) noexcept {
    std::swap(context_, other.context_);
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }

  ~Allocation();

  void* data() const { return data_; }
  int64_t bytes() const { return bytes_; }
  const Stream& stream() const { return context_.stream(); }

 private:
  Context context_;
  void* data_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace detail

/// A run of elements in the memory of some device. It keeps nothing alive.
template <class T>
class BufferView {
 public:
  using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;

  BufferView() = default;

  BufferView(T* data, int64_t size, Device& device) : data_(data), size_(size), device_(&device) {
    detail::checked_bytes(size, sizeof(T));
  }

  /// Views host memory, such as a `std::vector` or a `std::span`.
  template <std::ranges::contiguous_range Range>
    requires std::ranges::borrowed_range<Range> &&
                 std::is_same_v<std::ranges::range_value_t<Range>, std::remove_const_t<T>>
  BufferView(Range&& range) : data_(std::ranges::data(range)), size_(std::ranges::ssize(range)) {}

  template <std::same_as<const T> Constant>
    requires(!std::is_const_v<T>)
  operator BufferView<Constant>() const {
    return as_const();
  }

  T* data() const { return data_; }
  int64_t size() const { return size_; }
  int64_t size_bytes() const { return size_ * int64_t{sizeof(T)}; }
  Device& device() const { return *device_; }

  /// Throws `IndexError` unless the elements lie inside this view.
  BufferView subview(int64_t offset, int64_t count) const {
    detail::check_subview(offset, count, size_);
    return {Checked{}, data_ + offset, count, device_};
  }

  /// Passing a view of constants tells the race check that a kernel only reads it.
  BufferView<const T> as_const() const { return {{}, data_, size_, device_}; }

  BufferView<Byte> as_bytes() const {
    return {{}, reinterpret_cast<Byte*>(data_), size_bytes(), device_};
  }

 private:
  template <class>
  friend class BufferView;
  template <class>
  friend class Buffer;

  struct Checked {};
  BufferView(Checked, T* data, int64_t size, Device* device)
      : data_(data), size_(size), device_(device) {}

  T* data_ = nullptr;
  int64_t size_ = 0;
  Device* device_ = &cpu();
};

template <std::ranges::contiguous_range Range>
BufferView(Range&&) -> BufferView<std::remove_reference_t<std::ranges::range_reference_t<Range>>>;

/// Owns elements on a device. They are allocated and freed in the order of one stream, so that
/// stream's work needs no care. Another stream must wait for it before using them, and it for the
/// other before the buffer goes.
template <class T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= kAlignment);

 public:
  Buffer() = default;

  /// `size` elements, not initialised. Throws `MemoryError` if they do not fit.
  Buffer(const Context& context, int64_t size) : allocation_(context, bytes_for(size)) {}

  static Buffer scalar(const Context& context) { return Buffer(context, 1); }

  /// The zeroing is queued on the context's stream.
  static Buffer zeros(const Context& context, int64_t size) {
    return Buffer(detail::Allocation::zeroed(context, bytes_for(size)));
  }

  /// Host memory that `device` copies to and from without blocking. It must outlive those copies.
  static Buffer pinned(Device& device, int64_t size) {
    return Buffer(detail::Allocation::pinned(device, bytes_for(size)));
  }

  T* data() { return static_cast<T*>(allocation_.data()); }
  const T* data() const { return static_cast<const T*>(allocation_.data()); }
  int64_t size() const { return allocation_.bytes() / int64_t{sizeof(T)}; }
  int64_t size_bytes() const { return allocation_.bytes(); }
  const Stream& stream() const { return allocation_.stream(); }
  Device& device() const { return stream().device(); }

  BufferView<T> view() { return {{}, data(), size(), &device()}; }
  BufferView<const T> view() const { return const_view(); }
  BufferView<const T> const_view() const { return {{}, data(), size(), &device()}; }

  BufferView<T> subview(int64_t offset, int64_t count) { return view().subview(offset, count); }
  BufferView<const T> subview(int64_t offset, int64_t count) const {
    return view().subview(offset, count);
  }

  operator BufferView<T>() & { return view(); }
  operator BufferView<const T>() const& { return view(); }

 private:
  explicit Buffer(detail::Allocation allocation) : allocation_(std::move(allocation)) {}
  static int64_t bytes_for(int64_t size) { return detail::checked_bytes(size, sizeof(T)); }

  detail::Allocation allocation_;
};

/// A view of a `Buffer`, a `BufferView` or a contiguous range in host memory.
template <class Memory>
auto view_of(Memory&& memory) {
  if constexpr (requires { memory.view(); }) {
    static_assert(std::is_lvalue_reference_v<Memory>, "a view of a temporary would dangle");
    return memory.view();
  } else {
    return BufferView(std::forward<Memory>(memory));
  }
}

/// Pins memory that the caller owns for as long as this object lives.
class SKERRY_API HostRegistration {
 public:
  HostRegistration(Device& device, BufferView<std::byte> memory);
  HostRegistration(const HostRegistration&) = delete;
  HostRegistration& operator=(const HostRegistration&) = delete;
  ~HostRegistration();

 private:
  Device& device_;
  BufferView<std::byte> memory_;
};

}  // namespace skerry
