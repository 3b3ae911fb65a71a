// Loops over a matrix that are one source for both platforms. A call takes a strip of columns:
// several cache lines on the CPU, which the compiler vectorises, and one column on a GPU.
#pragma once

#include <cstdint>
#include <type_traits>

#include "skerry/base/api.h"
#include "skerry/runtime/context.h"

namespace skerry::conv {

template <int kWidth>
struct Strip {
  /// The strip of call `i`, when each `item` has `columns`.
  SKERRY_HOST_DEVICE Strip(int64_t i, int64_t columns)
      : item(i / count(columns)),
        first(i % count(columns) * kWidth),
        width(kWidth == 1 || first + kWidth < columns ? kWidth : columns - first) {}

  SKERRY_HOST_DEVICE static int64_t count(int64_t columns) {
    return (columns + kWidth - 1) / kWidth;
  }

  int64_t item;
  int64_t first;
  int64_t width;
};

inline constexpr int kCpuStrip = 128;

/// Calls `body.template operator()<kWidth>()` with the context's width of a strip.
template <class Body>
void visit_strip(const Context& context, Body body) {
  if (context.device() == cpu()) return body.template operator()<kCpuStrip>();
#ifdef SKERRY_DEVICE_CODE
  body.template operator()<1>();
#endif
}

}  // namespace skerry::conv
