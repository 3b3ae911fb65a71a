#include "ops/conv/sites.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "base/check.h"
#include "base/math.h"
#include "base/visit_dtype.h"
#include "ops/primitives.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry::conv {
namespace {

/// Each is `kNone` unless some key does that.
struct Disorder {
  uint64_t descends;
  uint64_t repeats;
};

struct SiteVerdict {
  uint64_t first_outside;
  Disorder disorder;
  uint64_t not_highest_batch;  // The complement, which turns a maximum into a minimum.
};

/// Each call takes a run of rows: many on the CPU, one on a GPU. `kAxes` is 0 for any number.
template <class Index, int kAxes>
struct MakeKeys {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const Index* coords, uint64_t* keys,
                                     SiteVerdict* verdict) const {
    const int axes = kAxes > 0 ? kAxes : grid.ndim;
    const int64_t first = i * run;
    const int64_t end = first + run < count ? first + run : count;
    uint64_t last_key = first > 0 ? grid.key_of(coords + (first - 1) * (axes + 1)) : 0;
    bool descends = false;
    bool repeats = false;
    uint64_t highest_batch = 0;
    for (int64_t row = first; row < end; ++row) {
      const Index* site = coords + row * (axes + 1);
      uint64_t key = site[0];
      bool inside = site[0] >= 0 && site[0] <= last_batch;
      highest_batch = key > highest_batch ? key : highest_batch;
      for (int axis = 0; axis < axes; ++axis) {
        inside &= static_cast<uint64_t>(site[axis + 1]) < static_cast<uint64_t>(grid.size[axis]);
        key = key * grid.size[axis] + site[axis + 1];
      }
      if (!inside) return lower_to(&verdict->first_outside, row);
      descends |= last_key > key;
      repeats |= (row > 0) & (last_key == key);
      keys[row] = last_key = key;
    }
    if (descends) lower_to(&verdict->disorder.descends, 0);
    if (repeats) lower_to(&verdict->disorder.repeats, 0);
    lower_to(&verdict->not_highest_batch, ~highest_batch);
  }

  Grid grid;
  int64_t last_batch;
  int64_t count;
  int64_t run;
};

struct Number {
  SKERRY_HOST_DEVICE void operator()(int64_t i, int32_t* rows) const {
    rows[i] = static_cast<int32_t>(i);
  }
};

struct FindDisorder {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, Disorder* disorder) const {
    if (keys[i] > keys[i + 1]) lower_to(&disorder->descends, 0);
    if (keys[i] == keys[i + 1]) lower_to(&disorder->repeats, 0);
  }
};

struct FindRepeat {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, uint64_t* first) const {
    if (keys[i] == keys[i + 1]) lower_to(first, i);
  }
};

/// The entry past the last key gets no mark, so that the scan leaves the total there.
struct MarkDistinct {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, int32_t* marks) const {
    marks[i] = i < count && keys[i] != kNone && (i == 0 || keys[i] != keys[i - 1]) ? 1 : 0;
  }

  int64_t count;
};

struct KeepMarked {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, const int32_t* places,
                                     uint64_t* kept) const {
    if (places[i] != places[i + 1] && places[i] < capacity) kept[places[i]] = keys[i];
  }

  int64_t capacity;
};

struct CopyCount {
  SKERRY_HOST_DEVICE void operator()(int64_t /*i*/, const int32_t* total) const { *count = *total; }

  int64_t* count;
};

template <class Index>
struct DecodeSite {
  SKERRY_HOST_DEVICE void operator()(int64_t row, const uint64_t* keys, Index* coords) const {
    Index* site = coords + row * (grid.ndim + 1);
    if (keys[row] != kNone) return grid.site_of(keys[row], site);
    for (int column = 0; column <= grid.ndim; ++column) site[column] = -1;
  }

  Grid grid;
};

struct FindPastInt32 {
  SKERRY_HOST_DEVICE void operator()(int64_t row, const uint64_t* keys, uint64_t* first) const {
    int64_t site[kMaxSpatialAxes + 1];
    grid.site_of(keys[row], site);
    for (int axis = 0; axis < grid.ndim; ++axis) {
      if (site[axis + 1] > INT32_MAX) lower_to(first, row);
    }
  }

  Grid grid;
};

template <class Index>
struct TakeSite {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const Index* from, const int32_t* rows,
                                     Index* to) const {
    for (int64_t c = 0; c < width; ++c) to[i * width + c] = from[rows[i] * width + c];
  }

  int64_t width;
};

/// The first position whose key the next one repeats, or `kNone`. Waits.
uint64_t first_repeat(const Context& context, const Sites& sites) {
  auto first = new_verdict<uint64_t>(context);
  for_range(context.stream(), {sites.size() - 1, "find repeats"}, FindRepeat{}, sites.keys.view(),
            first.view());
  return read_element(context, first.view());
}

void sort_rows(const Context& context, Sites& sites, int64_t limit, const Disorder& disorder) {
  if (disorder.descends == kNone && disorder.repeats == kNone) return;
  sites.rows = Buffer<int32_t>(context, sites.size());
  for_range(context.stream(), {sites.size(), "number rows"}, Number{}, sites.rows.view());
  if (disorder.descends == kNone) return;
  sort_by_key(context, sites.keys, sites.rows, std::bit_width(static_cast<uint64_t>(limit - 1)));
}

Dims site_at(const Tensor& coords, int64_t row) {
  const int64_t width = coords.shape()[1];
  const Tensor site = coords.as_strided({width}, {1}, row * width);
  return visit_dtype<int32_t, int64_t>(coords.dtype(), [&]<class Index>() {
    const std::vector<Index> values = site.to_vector<Index>();
    return Dims(values.begin(), values.end());
  });
}

void refuse_duplicates(std::string_view op, const Context& context, const Tensor& coords,
                       const Sites& sites) {
  const uint64_t position = first_repeat(context, sites);
  if (position == kNone) return;
  const int32_t row = read_element(context, sites.rows.view(), position);
  fail(op, "rows {} and {} of coords are both {}", row,
       read_element(context, sites.rows.view(), position + 1), site_at(coords, row));
}

}  // namespace

void check_coords(std::string_view op, const Context& context, const Tensor& coords, int ndim) {
  Arguments(op, context).check("coords", coords, 2);
  check_dtype<int32_t, int64_t>(op, "coords", coords.dtype());
  if (coords.shape()[1] != ndim + 1) {
    fail(op, "coords must have {} columns (the batch, then {} spatial), got shape {}", ndim + 1,
         ndim, coords.shape());
  }
  if (coords.shape()[0] > kMaxRows) {
    fail(op, "coords may have at most {} rows, got {}", kMaxRows, coords.shape()[0]);
  }
}

Sites sort_sites(std::string_view op, const Context& context, const Tensor& coords,
                 const Grid& grid, int64_t last_batch, Duplicates duplicates) {
  const int64_t count = coords.shape()[0];
  Sites sites;
  if (count == 0) return sites;
  sites.keys = Buffer<uint64_t>(context, count);
  auto found = new_verdict<SiteVerdict>(context);
  visit_dtype<int32_t, int64_t>(coords.dtype(), [&]<class Index>() {
    const int64_t run = context.device() == cpu() ? kIndexGrain : 1;
    const auto make = [&](auto body) {
      for_range(context.stream(), {ceil_div(count, run), op, 1}, body, coords.view<const Index>(),
                sites.keys.view(), found.view());
    };
    if (grid.ndim == 3) return make(MakeKeys<Index, 3>{grid, last_batch, count, run});
    make(MakeKeys<Index, 0>{grid, last_batch, count, run});
  });
  const SiteVerdict verdict = read_element(context, found.view());
  if (verdict.first_outside != kNone) {
    const Dims site = site_at(coords, verdict.first_outside);
    if (site[0] < 0 || site[0] > last_batch) {
      fail<IndexError>(op, "coords[{}] is {}, but the batch index must be from 0 to {}",
                       verdict.first_outside, site, last_batch);
    }
    fail<IndexError>(op, "coords[{}] is {}, which is outside shape {}", verdict.first_outside, site,
                     grid.shape());
  }
  sites.batches = static_cast<int64_t>(~verdict.not_highest_batch) + 1;
  sort_rows(context, sites, sites.batches * grid.volume, verdict.disorder);
  if (duplicates == Duplicates::kRaise && sites.rows.size() > 0)
    refuse_duplicates(op, context, coords, sites);
  return sites;
}

Sites sort_keys(const Context& context, Buffer<uint64_t> keys, int64_t limit) {
  Sites sites{std::move(keys), {}, 1};
  if (sites.size() < 2) return sites;
  auto disorder = new_verdict<Disorder>(context);
  for_range(context.stream(), {sites.size() - 1, "check order"}, FindDisorder{}, sites.keys.view(),
            disorder.view());
  sort_rows(context, sites, limit, read_element(context, disorder.view()));
  return sites;
}

bool has_repeats(const Context& context, const Sites& sites) {
  return sites.rows.size() > 0 && first_repeat(context, sites) != kNone;
}

Buffer<int32_t> renumber(const Context& context, Sites& sites) {
  Buffer<int32_t> old = std::exchange(sites.rows, {});
  if (old.size() > 0 && first_repeat(context, sites) != kNone) {
    sites.rows = Buffer<int32_t>(context, old.size());
    for_range(context.stream(), {old.size(), "renumber"}, Number{}, sites.rows.view());
  }
  return old;
}

Tensor take_coords(const Context& context, const Tensor& coords, const Buffer<int32_t>& rows) {
  Tensor taken = Tensor::empty(context, {rows.size(), coords.shape()[1]}, coords.dtype());
  visit_dtype<int32_t, int64_t>(coords.dtype(), [&]<class Index>() {
    for_range(context.stream(), {rows.size(), "take coords", kIndexGrain},
              TakeSite<Index>{coords.shape()[1]}, coords.view<const Index>(), rows.view(),
              taken.view<Index>());
  });
  return taken;
}

Sites distinct_sites(const Context& context, Buffer<uint64_t> keys, const Grid& grid,
                     int64_t batches, const Room& room) {
  const int64_t count = keys.size();
  Sites sites;
  sites.batches = batches;
  // Bits enough for one more than the last key, so that those of kNone sort after every site.
  sort_by_key(context, keys, sites.rows,
              std::bit_width(static_cast<uint64_t>(batches * grid.volume)));
  Buffer<int32_t> places(context, count + 1);
  for_range(context.stream(), {count + 1, "mark sites"}, MarkDistinct{count}, keys.const_view(),
            places.view());
  exclusive_scan(context, places);
  sites.is_padded = room.count != nullptr;
  sites.keys =
      Buffer<uint64_t>(context, sites.is_padded ? std::min(room.capacity, count)
                                                : read_element(context, places.view(), count));
  if (sites.is_padded) {
    fill8_async(context.stream(), sites.keys, 0xff);
    for_range(context.stream(), {1, "count sites"}, CopyCount{room.count},
              places.const_view().subview(count, 1));
  }
  for_range(context.stream(), {count, "keep sites"}, KeepMarked{sites.size()}, keys.const_view(),
            places.const_view(), sites.keys.view());
  return sites;
}

Tensor coords_of(std::string_view op, const Context& context, const Sites& sites, const Grid& grid,
                 DType dtype) {
  if (dtype == DType::kInt32 && std::ranges::max(grid.shape()) - 1 > INT32_MAX) {
    auto first = new_verdict<uint64_t>(context);
    for_range(context.stream(), {sites.size(), op}, FindPastInt32{grid}, sites.keys.view(),
              first.view());
    if (read_element(context, first.view()) != kNone) {
      fail<TypeError>(op, "coords must be int64 to hold the outputs in shape {}, got int32",
                      grid.shape());
    }
  }
  Tensor coords = Tensor::empty(context, {sites.size(), grid.ndim + 1}, dtype);
  visit_dtype<int32_t, int64_t>(dtype, [&]<class Index>() {
    for_range(context.stream(), {sites.size(), op, kIndexGrain}, DecodeSite<Index>{grid},
              sites.keys.view(), coords.view<Index>());
  });
  return coords;
}

}  // namespace skerry::conv
