// How work that is put on a stream makes itself known to the diagnostics.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>

#include "skerry/base/api.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/stream.h"

namespace skerry {

/// Memory that an operation touches.
struct Access {
  const void* data = nullptr;
  int64_t bytes = 0;
  bool writes = false;
  bool keeps_alive = false;  ///< The operation holds the memory, so no free can race with it.
};

/// A view of constants is read; any other is written.
template <class T>
Access access_of(const BufferView<T>& view) {
  return {view.data(), view.size_bytes(), !std::is_const_v<T>};
}

namespace detail {

/// A bit for each diagnostic that is on. While it is zero, a load of it is their whole cost.
SKERRY_API extern std::atomic<unsigned> active_diagnostics;

inline bool diagnosing() { return active_diagnostics.load(std::memory_order_relaxed) != 0; }

struct TraceSpan;

}  // namespace detail

/// Names the work that is queued on `stream` during this object's life, for traces and the race
/// check. Skerry's own calls do this; a program needs it for work that it queues directly, such as
/// a call of a CUDA library on `stream.native()`.
class SKERRY_API Operation {
 public:
  Operation(const Stream& stream, std::string_view name, std::span<const Access> accesses) {
    if (detail::diagnosing()) span_ = begin(stream, name, accesses);
  }

  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;

  ~Operation() {
    if (span_ != nullptr) end(span_);
  }

 private:
  static detail::TraceSpan* begin(const Stream& stream, std::string_view name,
                                  std::span<const Access> accesses);
  static void end(detail::TraceSpan* span) noexcept;

  detail::TraceSpan* span_ = nullptr;
};

namespace detail {

/// Throws unless kernels on `stream` may use the memory of `owner`.
SKERRY_API void check_peer(const Stream& stream, std::string_view op, const Device& owner);

/// Queues `task` on a CPU stream without announcing it.
SKERRY_API void enqueue(const Stream& stream, Task task);

/// Makes the stream's device current in this thread while it lives, as a CUDA launch requires.
class SKERRY_API CurrentDevice {
 public:
  explicit CurrentDevice(const Device& device);
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice();

 private:
  int previous_ = -1;
};

/// Throws for a `cudaError_t` other than success.
SKERRY_API void check_cuda(int status, std::string_view op);

template <class T>
inline constexpr bool kIsView = false;
template <class T>
inline constexpr bool kIsView<BufferView<T>> = true;

/// Whether an argument of a kernel is a value, or memory of the stream's own device.
template <class Argument>
bool is_local_argument(const Stream& stream, const Argument& argument) {
  if constexpr (kIsView<Argument>) {
    return argument.device() == stream.device();
  } else {
    return true;
  }
}

/// Checks one argument of a kernel, and says what memory it stands for.
template <class Argument>
Access declare_argument(const Stream& stream, std::string_view op, const Argument& argument) {
  if constexpr (kIsView<Argument>) {
    if (argument.device() != stream.device() && argument.size() > 0) {
      check_peer(stream, op, argument.device());
    }
    return access_of(argument);
  } else {
    static_assert(std::is_trivially_copyable_v<Argument>,
                  "a kernel takes plain values and views: pass buffer.view()");
    return {};
  }
}

/// What a kernel receives for an argument: a view's pointer, or else the value.
template <class Argument>
auto lower_argument(const Argument& argument) {
  if constexpr (kIsView<Argument>) {
    return argument.data();
  } else {
    return argument;
  }
}

}  // namespace detail

}  // namespace skerry
