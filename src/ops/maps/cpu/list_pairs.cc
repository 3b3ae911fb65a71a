// A pairing as tiles of pairs, for the kernels of sparse convolution.
#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/conv/cpu/plan.h"
#include "ops/maps/pairing.h"
#include "skerry/runtime/parallel.h"

namespace skerry::maps {
namespace {

/// Calls `visit(offset, slot, source row)` for a tile's pairs, by slot.
template <class Visit>
void for_each_pair(const PairingView view, const conv::Tiles& tiles, int64_t tile, Visit visit) {
  const uint64_t* const keys = tiles.targets->keys.data() + tile * conv::kTileRows;
  for (int64_t slot = 0, end = tiles.rows_in(tile); slot < end; ++slot) {
    const Place place = view.place_of(keys[slot]);
    for (int32_t down = 0; down < view.kernel[0]; ++down) {
      const int32_t y = view.source(0, place.y, down);
      if (y < 0) continue;
      const int32_t* const line = view.from.line(place.item, y);
      for (int32_t across = 0; across < view.kernel[1]; ++across) {
        if (const int32_t x = view.source(1, place.x, across); x >= 0)
          visit(down * view.kernel[1] + across, slot, line[x]);
      }
    }
  }
}

}  // namespace

std::shared_ptr<const conv::Plan> list_pairs(OnCpu /*on*/, const Context& context,
                                             const Pairing& pairing, conv::Layer layer) {
  const PairingView view = pairing.view();
  conv::Tiles tiles{layer.out.sites, pairing.offsets(), {}, {}, {}, false};
  const int64_t groups = tiles.count() * tiles.offsets;
  // Each group's count goes two places on. Filling then moves the group's start, which is one place
  // on, to its end.
  auto starts = Buffer<int64_t>::zeros(context, groups + 2);
  parallel_for(tiles.count(), 1, [&](int64_t tile, int64_t) {
    int64_t* const counts = starts.data() + tile * tiles.offsets + 2;
    for_each_pair(view, tiles, tile, [=](int32_t offset, int64_t, int32_t) { ++counts[offset]; });
  });
  std::partial_sum(starts.data(), starts.data() + starts.size(), starts.data());
  tiles.sources = Buffer<int32_t>(context, starts.data()[groups + 1]);
  tiles.slots = Buffer<uint16_t>(context, tiles.sources.size());
  parallel_for(tiles.count(), 1, [&](int64_t tile, int64_t) {
    int64_t* const next = starts.data() + tile * tiles.offsets + 1;
    int32_t* const sources = tiles.sources.data();
    uint16_t* const slots = tiles.slots.data();
    for_each_pair(view, tiles, tile, [=](int32_t offset, int64_t slot, int32_t source) {
      const int64_t pair = next[offset]++;
      sources[pair] = source;
      slots[pair] = static_cast<uint16_t>(slot);
    });
  });
  tiles.starts = std::move(starts);
  return std::make_shared<conv::CpuPlan>(std::move(layer), std::move(tiles));
}

}  // namespace skerry::maps
