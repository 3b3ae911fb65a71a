// How a kernel over rows is queued.
//
// Such a kernel is written once, as `process(job, item, lanes)` in an -inl.h file. `lanes` are the
// lanes of a SIMD vector (cpu/lanes-inl.h) or a few threads of a warp (cuda/lanes.cuh), which work
// along a row together. Scalar code runs alike in all threads of a group.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "skerry/base/dtype.h"

namespace skerry::gather {

/// So many entries of a list are taken together, so that the loads of all are in flight.
inline constexpr int kAbreast = 4;

struct Work {
  /// Items for one CPU thread at a time: enough to pay for waking it.
  int64_t grain() const {
    constexpr int64_t kElements = 32768;
    constexpr int64_t kRowOverhead = 32;
    return std::max<int64_t>(kElements / (width + kRowOverhead) / std::max<int64_t>(rows, 1), 1);
  }

  std::string_view op;
  DType dtype;  ///< That of the rows which the kernel reads.
  int64_t items;
  int64_t width;     ///< Of a row. It decides how many GPU threads share an item.
  int64_t rows = 1;  ///< About how many an item reads.
};

}  // namespace skerry::gather
