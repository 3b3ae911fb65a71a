// Greedy suppression within groups of sorted boxes, as `nms` and a network's step share it.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>

#include "ops/boxes/box.h"
#include "ops/platform.h"
#include "skerry/boxes.h"

namespace skerry::boxes {

/// In the order of `NmsMode`.
inline constexpr auto kNmsModes =
    std::to_array<std::string_view>({"bev", "3d", "axis_aligned", "circle"});

/// A key that ascends as the score, which is not NaN, falls. It is never all ones.
template <class Real>
SKERRY_HOST_DEVICE auto best_first(Real score) {
  using Key = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  const Real unsigned_zero = score + 0;
  Key bits = 0;
  memcpy(&bits, &unsigned_zero, sizeof(Key));
  return (bits & kSign) != 0 ? bits : Key{kSign - 1 - bits};
}

/// The contenders of a group are neighbours, best first, and have one threshold and limit.
struct Contender {
  static constexpr int32_t kDropped = -1;

  /// As a circle, a box reaches half the distance at which it removes another.
  SKERRY_HOST_DEVICE static Contender of(Box box, NmsMode mode, double threshold, int32_t group,
                                         int32_t limit) {
    if (mode == NmsMode::kCircle) box.reach_x = box.reach_y = threshold / 2;
    return {box, threshold, group, limit};
  }

  SKERRY_HOST_DEVICE bool removes(const Box& other, NmsMode mode) const {
    if (mode == NmsMode::kCircle) {
      const double dx = other.x - box.x;
      const double dy = other.y - box.y;
      return dx * dx + dy * dy <= threshold * threshold;
    }
    return Overlap::of(box, other, mode == NmsMode::k3d, 0.999 * threshold).iou() > threshold;
  }

  Box box;
  double threshold;
  int32_t group;  ///< Or `kDropped`, which may only come after a group's last.
  int32_t limit;  ///< The most that the group keeps.
};

/// A 1 for each contender that is kept and a 0 for any other, and then one more 0, so that a scan
/// ends with their number.
Buffer<int32_t> suppress(const Context& context, const Buffer<Contender>& contenders, NmsMode mode);

/// `kept` starts as zeros.
struct Suppression {
  const Contender* contenders;
  int64_t count;
  NmsMode mode;
  int32_t* kept;
};

void suppress(OnCpu, const Context& context, const Suppression& job);
void suppress(OnCuda, const Context& context, const Suppression& job);

}  // namespace skerry::boxes
