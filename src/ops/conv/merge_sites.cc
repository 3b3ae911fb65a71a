// One source for both platforms.
#include "ops/conv/merge_sites.h"

#include <algorithm>
#include <bit>

#include "base/check.h"
#include "base/visit_dtype.h"
#include "ops/primitives.h"
#include "skerry/runtime/for_range.h"

namespace skerry::conv {
namespace {

template <class Index>
struct KeyMovedSite {
  SKERRY_HOST_DEVICE void operator()(int64_t row, const Index* coords, uint64_t* keys,
                                     int32_t* rows, uint64_t* missed) const {
    const Index* site = coords + row * columns;
    uint64_t key = site[0];
    bool lands = key < batches;
    for (int axis = 0; axis < grid.ndim; ++axis) {
      const int64_t given = site[1 + axes[axis]];
      uint64_t cell = static_cast<uint64_t>(given) - origin[axis];
      if (stride[axis] > 1) cell /= stride[axis];
      lands &= (given >= origin[axis]) & (cell <= last_cell[axis]);
      key = key * grid.size[axis] + cell * scale;
    }
    if (!lands && !(is_padded && site[0] == -1)) lower_to(missed, first + row);
    keys[first + row] = lands ? key : kNone;
    rows[first + row] = static_cast<int32_t>(first + row);
  }

  Grid grid;
  uint64_t batches;
  bool is_padded;
  int64_t first;
  int64_t columns;
  int64_t scale;
  int64_t axes[kMaxSpatialAxes] = {};
  int64_t origin[kMaxSpatialAxes] = {};
  int64_t stride[kMaxSpatialAxes] = {};
  uint64_t last_cell[kMaxSpatialAxes] = {};  // Before the scale.
};

/// The entry past the last key gets no mark, so that a scan leaves the total there.
struct MarkMergedSite {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, int32_t* marks) const {
    marks[i] = i < count && keys[i] != kNone && (i == 0 || keys[i] != keys[i - 1]) ? 1 : 0;
  }

  int64_t count;
};

/// The call past the last key reports the number of sites.
struct PlaceMergedRow {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, const int32_t* rows,
                                     const int32_t* places, const uint64_t* missed,
                                     uint64_t* distinct, int32_t* index) const {
    if (i == count) {
      if (total != nullptr) *total = *missed == kNone ? places[i] : kSiteMissedGrid;
      return;
    }
    const int32_t place = keys[i] != kNone && places[i + 1] <= capacity ? places[i + 1] - 1 : -1;
    index[rows[i]] = place;
    if (place == places[i]) distinct[place] = keys[i];
  }

  int64_t count;
  int64_t capacity;
  int64_t* total;
};

[[noreturn]] void refuse_missed(std::string_view op, std::span<const MovedSites> parts, int64_t row,
                                const Grid& grid, int64_t batches) {
  for (; row >= parts[0].coords.shape()[0]; parts = parts.subspan(1))
    row -= parts[0].coords.shape()[0];
  const Tensor site = parts[0].coords.select(0, row);
  visit_dtype<int32_t, int64_t>(site.dtype(), [&]<class Index>() {
    fail<IndexError>(op, "the site {} lies outside its grid of {} from {}, for {} batch items",
                     site.to_vector<Index>(), grid.shape(), parts[0].origin, batches);
  });
  __builtin_unreachable();
}

}  // namespace

MergedSites merge_sites(std::string_view op, const Context& context,
                        std::span<const MovedSites> parts, const Grid& grid, int64_t batches,
                        bool is_in_order, const Room& room) {
  const Stream& stream = context.stream();
  int64_t count = 0;
  for (const MovedSites& part : parts) count += part.coords.shape()[0];
  if (count >= kMaxRows) fail(op, "it is given {} sites, but the limit is {}", count, kMaxRows - 1);
  if (batches - 1 > grid.last_batch())
    fail(op, "{} batch items of shape {} have 2^63 cells or more", batches, grid.shape());
  Sites sites{{}, {}, batches, room.count != nullptr};
  Buffer<uint64_t> keys(context, count);
  Buffer<int32_t> rows(context, count);
  auto missed = new_verdict<uint64_t>(context);
  int64_t first = 0;
  for (const MovedSites& part : parts) {
    const Dims& shape = part.coords.shape();
    visit_dtype<int32_t, int64_t>(part.coords.dtype(), [&]<class Index>() {
      KeyMovedSite<Index> body{
          grid, static_cast<uint64_t>(batches), sites.is_padded, first, shape[1], part.scale};
      for (int axis = 0; axis < grid.ndim; ++axis) {
        body.axes[axis] = part.axes[axis];
        body.origin[axis] = part.origin[axis];
        body.stride[axis] = part.stride[axis];
        body.last_cell[axis] = (grid.size[axis] - 1) / part.scale;
      }
      for_range(stream, {shape[0], op, 2 * kIndexGrain}, body, part.coords.view<const Index>(),
                keys.view(), rows.view(), missed.view());
    });
    first += shape[0];
  }
  if (const uint64_t row = sites.is_padded ? kNone : read_element(context, missed.view());
      row != kNone)
    refuse_missed(op, parts, static_cast<int64_t>(row), grid, batches);
  // Bits enough for one more than the last key, so that padding sorts after every site.
  if (!is_in_order)
    sort_by_key(context, keys, rows, std::bit_width(static_cast<uint64_t>(batches * grid.volume)));

  Buffer<int32_t> places(context, count + 1);
  for_range(stream, {count + 1, op}, MarkMergedSite{count}, keys.const_view(), places.view());
  exclusive_scan(context, places);
  sites.keys =
      Buffer<uint64_t>(context, sites.is_padded ? std::min(room.capacity, count)
                                                : read_element(context, places.view(), count));
  if (sites.is_padded) fill8_async(stream, sites.keys, 0xff);
  Tensor index = Tensor::empty(context, {count, 1}, DType::kInt32);
  for_range(stream, {count + 1, op}, PlaceMergedRow{count, sites.size(), room.count},
            keys.const_view(), rows.const_view(), places.const_view(), missed.const_view(),
            sites.keys.view(), index.view<int32_t>());
  return {std::move(sites), std::move(index)};
}

}  // namespace skerry::conv
