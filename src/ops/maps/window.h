// How the cells of one map read those of another.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "skerry/base/api.h"
#include "skerry/base/dims.h"

namespace skerry::maps {

inline constexpr int64_t kMaxMapSide = 65536;
inline constexpr int64_t kMaxMapCells = int64_t{1} << 28;  ///< Of all batch items, and one more.
inline constexpr int64_t kMaxWindowSide = 128;

/// The first four are a regular window, by what lies beyond the edge.
enum class Sampling : uint8_t { kZeros, kReplicate, kReflect, kCircular, kTransposed, kNearest };

/// One axis of a window.
struct Axis {
  /// The line of the input that a line of the output reads at that tap, or -1.
  SKERRY_HOST_DEVICE int32_t source(int64_t line, int64_t tap) const {
    if (sampling == Sampling::kNearest) {
      const auto nearest = static_cast<int64_t>(static_cast<float>(line) * step);
      return static_cast<int32_t>(nearest < in ? nearest : in - 1);
    }
    if (sampling == Sampling::kTransposed) {
      const int64_t fine = line + before - tap * dilation;
      const bool meets = fine >= 0 && fine % stride == 0 && fine / stride < in;
      return meets ? static_cast<int32_t>(fine / stride) : -1;
    }
    const int64_t place = line * stride - before + tap * dilation;
    if (place >= 0 && place < in) return static_cast<int32_t>(place);
    if (sampling == Sampling::kZeros) return -1;
    if (sampling == Sampling::kReplicate || in == 1)
      return static_cast<int32_t>(place < 0 ? 0 : in - 1);
    const int64_t period = sampling == Sampling::kReflect ? 2 * (in - 1) : in;
    const int64_t phase = (place % period + period) % period;
    return static_cast<int32_t>(phase < in ? phase : period - phase);
  }

  int64_t in;
  int64_t out;
  Sampling sampling = Sampling::kZeros;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;  ///< The padding.
  float step = 1;      ///< From line to line of `kNearest`, in PyTorch's precision.
};

/// Down, and then across.
using Window = std::array<Axis, 2>;

/// Each cell reads itself.
inline Window identity_window(const Dims& shape) {
  return {Axis{shape[0], shape[0]}, Axis{shape[1], shape[1]}};
}

/// Throws unless a map of that shape and batch size is within the limits.
void check_map(std::string_view op, const Dims& shape, int64_t batch_size);

}  // namespace skerry::maps
