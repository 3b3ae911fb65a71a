// One source for both platforms.
#include "scan/groups.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "scan/select.h"

namespace skerry::scan {
namespace {

struct OpensCell {
  SKERRY_HOST_DEVICE bool operator()(int32_t i) const { return i == 0 || keys[i] != keys[i - 1]; }

  const uint64_t* keys;
};

struct MarkArrival {
  SKERRY_HOST_DEVICE void operator()(int64_t cell, int32_t* marks) const {
    marks[groups.points[groups.starts[cell]]] = 1;
  }

  GroupView groups;
};

/// Tests a cell, or writes it to its place in a list.
struct ArrivesEarly {
  SKERRY_HOST_DEVICE int32_t rank(int64_t cell) const {
    return ranks[groups.points[groups.starts[cell]]];
  }

  SKERRY_HOST_DEVICE bool operator()(int32_t cell) const { return rank(cell) < most; }

  SKERRY_HOST_DEVICE void operator()(int64_t cell, int32_t* list) const {
    if (rank(cell) < most) list[rank(cell)] = static_cast<int32_t>(cell);
  }

  GroupView groups;
  const int32_t* ranks;  // For each point, the cells that opened before it.
  int64_t most;
};

}  // namespace

Groups::Groups(const Context& context, Buffer<uint64_t> keys, Buffer<int32_t> points,
               int64_t placed, int64_t volume)
    : points_(std::move(points)), placed_(placed) {
  // Bits enough for one more than the last key, so that those of kNone sort after every cell.
  sort_by_key(context, keys, points_, std::bit_width(static_cast<uint64_t>(volume)));
  starts_ = select(context, nullptr, placed, OpensCell{keys.data()});
}

void Groups::keep_first(const Context& context, int64_t most, bool by_arrival) {
  const int64_t cells = starts_.size();
  if (cells == 0 || (cells <= most && !by_arrival)) return;
  const Range each_cell{cells, "choose voxels", 4 * kIndexGrain};
  auto ranks = Buffer<int32_t>::zeros(context, points_.size());
  for_range(context.stream(), each_cell, MarkArrival{view()}, ranks.view());
  exclusive_scan(context, ranks);
  const ArrivesEarly arrives{view(), ranks.data(), most};
  if (by_arrival) {
    chosen_ = Buffer<int32_t>(context, std::min(cells, most));
    for_range(context.stream(), each_cell, arrives, chosen_.view());
  } else {
    chosen_ = select(context, nullptr, cells, arrives);
  }
}

GroupView Groups::view() const {
  return {points_.data(), starts_.data(), chosen_.size() > 0 ? chosen_.data() : nullptr,
          static_cast<int32_t>(starts_.size()), static_cast<int32_t>(placed_)};
}

}  // namespace skerry::scan
