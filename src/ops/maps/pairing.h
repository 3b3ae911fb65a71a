// A window from a map onto another map, or onto some of its cells.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "base/lazy.h"
#include "ops/conv/plan.h"
#include "ops/maps/cells.h"
#include "ops/maps/window.h"

namespace skerry::maps {

/// [kernel, out]: each `Axis::source`.
Buffer<int32_t> sources_of(const Context& context, const Axis& axis);

struct Place {
  int32_t item;  ///< -1 for the empty scan.
  int32_t y;
  int32_t x;
};

/// `Pairing` for kernels.
struct PairingView {
  SKERRY_HOST_DEVICE Place place_of(uint64_t key) const {
    const auto cell = static_cast<uint32_t>(key);
    const uint32_t line = cell / out[1];
    return {static_cast<int32_t>(line / out[0]) + first_item, static_cast<int32_t>(line % out[0]),
            static_cast<int32_t>(cell % out[1])};
  }

  SKERRY_HOST_DEVICE int32_t source(int axis, int32_t line, int32_t tap) const {
    return sources[axis][int64_t{tap} * out[axis] + line];
  }

  /// The row that a target reads at that offset, or -1.
  SKERRY_HOST_DEVICE int32_t partner(uint64_t key, int32_t offset) const {
    if (key == UINT64_MAX) return -1;
    const Place place = place_of(key);
    const int32_t y = source(0, place.y, offset / kernel[1]);
    const int32_t x = source(1, place.x, offset % kernel[1]);
    return y < 0 || x < 0 ? -1 : from.row_at(place.item, y, x);
  }

  CellView from;
  const int32_t* sources[2];
  int32_t kernel[2];
  uint32_t out[2];
  int32_t first_item;
};

class Pairing {
 public:
  /// The targets are the sites of a map if `onto_map`, and otherwise plain sites. Either way they
  /// are on the window's output, and within a map's limits.
  Pairing(const Context& context, const Window& slid, std::shared_ptr<const Cells> source,
          std::shared_ptr<const conv::Sites> onto, bool onto_map);

  PairingView view() const;
  int offsets() const { return static_cast<int>(window[0].kernel * window[1].kernel); }

  /// It only goes forward, and is listed on first use.
  const conv::Plan& plan(const Context& context) const;

  /// For a plan of the same window onto `onto`, which are the targets or some of them.
  conv::Layer layer(std::shared_ptr<const conv::Sites> onto) const;

  const Window window;
  const std::shared_ptr<const Cells> from;
  const std::shared_ptr<const conv::Sites> targets;

 private:
  bool onto_map_;
  std::array<Buffer<int32_t>, 2> sources_;
  Lazy<std::shared_ptr<const conv::Plan>> plan_;
};

std::shared_ptr<const conv::Plan> list_pairs(OnCpu, const Context&, const Pairing&, conv::Layer);
std::shared_ptr<const conv::Plan> list_pairs(OnCuda, const Context&, const Pairing&, conv::Layer);

}  // namespace skerry::maps
