// Strided arrays inside a `BufferView`: the checks and the two kernels that BLAS and FFT share.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "skerry/runtime/buffer.h"
#include "skerry/runtime/stream.h"

namespace skerry::detail {

/// A batch axis and up to three more, outermost first. Plain arrays, since kernels read them.
struct Strided {
  static constexpr int kAxes = 4;

  int64_t sizes[kAxes];    ///< Not negative.
  int64_t strides[kAxes];  ///< In elements; not negative.

  int64_t count() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }

  /// Where the element lies that is number `index` in row-major order.
  SKERRY_HOST_DEVICE int64_t offset_of(int64_t index) const {
    int64_t offset = 0;
    for (int axis = kAxes - 1; axis > 0; --axis) {
      offset += index % sizes[axis] * strides[axis];
      index /= sizes[axis];
    }
    return offset + index * strides[0];
  }
};

/// The same sizes in row-major order without gaps.
Strided packed(Strided layout);
bool is_packed(const Strided& layout);

/// Throws unless each axis steps over all those with smaller strides, as an output's must.
void check_distinct(std::string_view op, std::string_view argument, const Strided& layout);

/// How many elements lie from the layout's first to its last. Throws if `view` has fewer, is not
/// aligned to `alignment`, or is out of the stream's reach.
int64_t checked_span(const Stream& stream, std::string_view op, std::string_view argument,
                     const Strided& layout, BufferView<const std::byte> view, int64_t element_bytes,
                     int64_t alignment);

/// The part of `view` that `layout` spans.
template <class T>
BufferView<T> spanned(const Stream& stream, std::string_view op, std::string_view argument,
                      const Strided& layout, BufferView<T> view, int64_t alignment = alignof(T)) {
  return view.subview(
      0, checked_span(stream, op, argument, layout, view.as_bytes(), sizeof(T), alignment));
}

// For float, double and their complex numbers, on views that have passed `spanned`.

/// The layouts have the same sizes.
template <class T>
void copy_strided(const Stream& stream, std::string_view op, BufferView<const T> source,
                  const Strided& source_layout, BufferView<T> destination,
                  const Strided& destination_layout);

/// A factor of 0 writes zeros, even over NaN.
template <class T>
void scale_strided(const Stream& stream, std::string_view op, BufferView<T> elements,
                   const Strided& layout, T factor);

}  // namespace skerry::detail
