// From one layout of the pairs to another.
#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/conv/cpu/tiles.h"
#include "skerry/runtime/parallel.h"

namespace skerry::conv {
namespace {

/// Calls `visit(offset, slot, row on the other side)` for the pairs that fall into one tile.
class TileSelector {
 public:
  TileSelector(const Context& context, const OffsetLists& lists, const Sites& sites,
               Repeats repeats)
      : lists_(lists),
        sites_(sites),
        shares_(repeats == Repeats::kShare),
        positions_(context, sites.size()) {
    for (int64_t position = 0; position < sites.size(); ++position) {
      positions_.data()[sites.row_at(position)] = static_cast<int32_t>(position);
    }
  }

  template <class Visit>
  void for_each(int64_t begin, int64_t end, Visit visit) const {
    // The pairs to share may belong to a row in an earlier tile.
    const uint64_t* keys = sites_.keys.data();
    const int64_t lowest =
        shares_ ? std::lower_bound(keys, keys + begin, keys[begin]) - keys : begin;
    const auto position_of = [&](int32_t row) { return int64_t{positions_.data()[row]}; };
    const int32_t* rows = lists_.sources.data();
    for (int64_t offset = 0; offset + 1 < lists_.starts.size(); ++offset) {
      const int32_t* last = rows + lists_.starts.data()[offset + 1];
      const int32_t* row = std::ranges::lower_bound(rows + lists_.starts.data()[offset], last,
                                                    lowest, {}, position_of);
      for (; row != last && position_of(*row) < end; ++row) {
        int64_t position = std::max(position_of(*row), begin);
        do {
          visit(offset, position - begin, lists_.targets.data()[row - rows]);
          ++position;
        } while (shares_ && position < end && sites_.repeats_at(position));
      }
    }
  }

 private:
  const OffsetLists& lists_;
  const Sites& sites_;
  const bool shares_;
  Buffer<int32_t> positions_;  // By row.
};

}  // namespace

Tiles reorder_offsets(const Context& context, const Tiles& tiles, std::span<const int> places) {
  Tiles result{tiles.targets, tiles.offsets, Buffer<int64_t>(context, tiles.starts.size()),
               Buffer<int32_t>(context, tiles.sources.size()),
               Buffer<uint16_t>(context, tiles.sources.size())};
  result.starts.data()[tiles.starts.size() - 1] = tiles.sources.size();
  parallel_for(tiles.count(), 1, [&](int64_t tile, int64_t) {
    const int64_t* old = tiles.starts_of(tile);
    for (int64_t offset = 0, next = old[0]; offset < tiles.offsets; ++offset) {
      const int64_t first = old[places[offset]];
      const int64_t count = old[places[offset] + 1] - first;
      result.starts.data()[tile * tiles.offsets + offset] = next;
      std::copy_n(tiles.sources.data() + first, count, result.sources.data() + next);
      std::copy_n(tiles.slots.data() + first, count, result.slots.data() + next);
      next += count;
    }
  });
  return result;
}

OffsetLists list_by_offset(const Context& context, const Tiles& tiles) {
  OffsetLists lists{Buffer<int64_t>::zeros(context, tiles.offsets + 1),
                    Buffer<int32_t>(context, tiles.sources.size()),
                    Buffer<int32_t>(context, tiles.sources.size())};
  int64_t* starts = lists.starts.data();
  for (int64_t tile = 0; tile < tiles.count(); ++tile) {
    const int64_t* own = tiles.starts_of(tile);
    for (int64_t offset = 0; offset < tiles.offsets; ++offset)
      starts[offset] += own[offset + 1] - own[offset];
  }
  std::exclusive_scan(starts, starts + tiles.offsets + 1, starts, int64_t{0});
  parallel_for(tiles.offsets, 1, [&](int64_t offset, int64_t) {
    int64_t next = starts[offset];
    for (int64_t tile = 0; tile < tiles.count(); ++tile) {
      const int64_t* own = tiles.starts_of(tile);
      for (int64_t pair = own[offset]; pair < own[offset + 1]; ++pair, ++next) {
        lists.sources.data()[next] = tiles.sources.data()[pair];
        lists.targets.data()[next] = tiles.target_row(tile, tiles.slots.data()[pair]);
      }
    }
  });
  return lists;
}

Tiles swap_roles(const Context& context, const OffsetLists& lists,
                 std::shared_ptr<const Sites> sources, Repeats repeats) {
  const TileSelector selector(context, lists, *sources, repeats);
  Tiles tiles{std::move(sources), lists.starts.size() - 1, {}, {}, {}};
  const auto for_each_pair = [&](int64_t tile, auto visit) {
    selector.for_each(tile * kTileRows, tile * kTileRows + tiles.rows_in(tile), visit);
  };
  const int64_t groups = tiles.count() * tiles.offsets;
  tiles.starts = Buffer<int64_t>::zeros(context, groups + 1);
  int64_t* starts = tiles.starts.data();
  parallel_for(tiles.count(), 1, [&](int64_t tile, int64_t) {
    for_each_pair(
        tile, [&](int64_t offset, int64_t, int32_t) { ++starts[tile * tiles.offsets + offset]; });
  });
  std::exclusive_scan(starts, starts + groups + 1, starts, int64_t{0});
  tiles.sources = Buffer<int32_t>(context, starts[groups]);
  tiles.slots = Buffer<uint16_t>(context, starts[groups]);
  parallel_for(tiles.count(), 1, [&](int64_t tile, int64_t) {
    int64_t next = *tiles.starts_of(tile);
    for_each_pair(tile, [&](int64_t, int64_t slot, int32_t row) {
      tiles.sources.data()[next] = row;
      tiles.slots.data()[next++] = static_cast<uint16_t>(slot);
    });
  });
  return tiles;
}

}  // namespace skerry::conv
