// One source for both platforms.
#include "scan/tiles.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "ops/conv/lattice.h"
#include "scan/select.h"

namespace skerry::scan {
namespace {

/// Both ends belong to it.
struct Region {
  int64_t low[3];
  int64_t high[3];
};

struct IsInRegion {
  SKERRY_HOST_DEVICE bool operator()(int32_t number) const {
    const int32_t* site = coords + 4 * int64_t{list != nullptr ? list[number] : number} + 1;
    bool is_inside = true;
    for (int axis = 0; axis < 3; ++axis)
      is_inside &= (site[axis] >= region.low[axis]) & (site[axis] <= region.high[axis]);
    return is_inside;
  }

  const int32_t* coords;
  Region region;
  const int32_t* list = nullptr;  // From the numbers to voxels.
};

struct Piece {
  Region own;
  Buffer<int32_t> voxels;  // With the margin.
};

}  // namespace

void for_each_tile(const Context& context, const Tensor& coords, const Dims& reach, int64_t size,
                   FunctionRef<void(const Tile&)> visit) {
  const auto* const sites = coords.data<int32_t>();
  std::vector<Piece> waiting;
  const auto add = [&](const Region& own, const int32_t* voxels, int64_t count) {
    Region wide = own;
    for (int axis = 0; axis < 3; ++axis) {
      wide.low[axis] -= reach[axis];
      wide.high[axis] += reach[axis];
    }
    waiting.push_back({own, select(context, voxels, count, IsInRegion{sites, wide})});
  };
  const conv::Box box = conv::Box::around(context, coords);
  Region all{};
  std::copy_n(box.low + 1, 3, all.low);
  std::copy_n(box.high + 1, 3, all.high);
  for (add(all, nullptr, coords.shape()[0]); !waiting.empty();) {
    auto [own, voxels] = std::move(waiting.back());
    waiting.pop_back();
    // A tile much narrower than its margin would only repeat its neighbours' work.
    int64_t slack[3];
    for (int axis = 0; axis < 3; ++axis)
      slack[axis] = own.high[axis] - own.low[axis] - std::max<int64_t>(reach[axis], 1);
    const auto axis = std::ranges::max_element(slack) - slack;
    if (voxels.size() > size && slack[axis] > 0) {
      Region other = own;
      own.high[axis] = (own.low[axis] + own.high[axis]) / 2;
      other.low[axis] = own.high[axis] + 1;
      for (const Region& half : {own, other}) add(half, voxels.data(), voxels.size());
      continue;
    }
    Buffer<int32_t> places =
        select(context, nullptr, voxels.size(), IsInRegion{sites, own, voxels.data()});
    if (places.size() > 0) visit({std::move(voxels), std::move(places)});
  }
}

}  // namespace skerry::scan
