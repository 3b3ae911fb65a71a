// Copies and fills. Each takes `Buffer`s, `BufferView`s and host ranges such as `std::vector`.
// The `_async` form queues the work; the plain form also waits for the stream.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "skerry/base/api.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/stream.h"

namespace skerry {

namespace detail {
SKERRY_API void copy_bytes(const Stream& stream, BufferView<const std::byte> source,
                           BufferView<std::byte> destination);
SKERRY_API void fill8(const Stream& stream, BufferView<std::byte> destination, uint8_t value);
SKERRY_API void fill32(const Stream& stream, BufferView<std::byte> destination, uint32_t value);
}  // namespace detail

/// The two must have one element type and one size, and not overlap. A CUDA stream copies in every
/// direction, a CPU stream within host memory. CUDA may block if the host side is not pinned.
template <class Source, class Destination>
void copy_async(const Stream& stream, Source&& source, Destination&& destination) {
  const auto from = view_of(std::forward<Source>(source));
  const auto to = view_of(std::forward<Destination>(destination));
  static_assert(std::is_same_v<decltype(from.as_const()), decltype(to.as_const())>,
                "a copy does not convert elements");
  detail::copy_bytes(stream, from.as_bytes(), to.as_bytes());
}

/// Sets every byte.
template <class Destination>
void fill8_async(const Stream& stream, Destination&& destination, uint8_t value) {
  detail::fill8(stream, view_of(std::forward<Destination>(destination)).as_bytes(), value);
}

/// Sets every 32-bit word. The address and the size in bytes must be multiples of 4.
template <class Destination>
void fill32_async(const Stream& stream, Destination&& destination, uint32_t value) {
  detail::fill32(stream, view_of(std::forward<Destination>(destination)).as_bytes(), value);
}

template <class Destination>
void zero_async(const Stream& stream, Destination&& destination) {
  fill8_async(stream, std::forward<Destination>(destination), 0);
}

// A blocking call is over before a temporary dies, so these take temporaries too.

template <class Source, class Destination>
void copy(const Stream& stream, Source&& source, Destination&& destination) {
  copy_async(stream, source, destination);
  stream.synchronize();
}

template <class Destination>
void fill8(const Stream& stream, Destination&& destination, uint8_t value) {
  fill8_async(stream, destination, value);
  stream.synchronize();
}

template <class Destination>
void fill32(const Stream& stream, Destination&& destination, uint32_t value) {
  fill32_async(stream, destination, value);
  stream.synchronize();
}

template <class Destination>
void zero(const Stream& stream, Destination&& destination) {
  fill8(stream, destination, 0);
}

}  // namespace skerry
