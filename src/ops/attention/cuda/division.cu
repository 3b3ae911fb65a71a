#include <algorithm>
#include <bit>

#include "ops/attention/cuda/division.h"
#include "ops/attention/cuda/strip_walk.cuh"
#include "ops/cuda/launch.cuh"
#include "ops/cuda/search.cuh"
#include "ops/cuda/wide_scan.h"

namespace skerry::attention::gpu {
namespace {

using gather::on_gpu::Team;

constexpr int kWalkThreads = 128;

Strips strips_of(const PatternShape& shape, const Entries& entries, const SplitRule& rule,
                 int64_t nnz) {
  const int64_t blocks = ceil_div(shape.rows, kTile);
  return {{entries.row_starts.data(), entries.numbers.data(), shape.rows, nnz},
          entries.columns.data(),
          entries.are_ranges,
          blocks,
          shape.members * blocks,
          rule};
}

template <class Job>
void walk_strips(const Context& context, void (*kernel)(Job), const Job& job) {
  launch_blocks(context, kPlanOp, kernel,
                {ceil_div(job.strips.count, kWalkThreads / kWarpSize), kWalkThreads}, job);
}

struct CountJob {
  Strips strips;
  int64_t columns;
  int64_t* shapes;
  ListsAndStrips<int64_t*> by_row;
  ListsAndStrips<int64_t*> by_column;
};

__device__ void count_one(int64_t* counter) {
  atomicAdd(reinterpret_cast<unsigned long long*>(counter), 1ULL);
}

__global__ void count_kernel(const __grid_constant__ CountJob job) {
  const Team warp(kWarpSize);
  if (warp.index() >= job.strips.count) return;
  StripWalk walk(job.strips, warp);
  int64_t tiles = 0;
  int64_t shapes = 0;
  int64_t listed[2] = {};
  walk.divide(
      [&](const Sighting& tile, bool /*is_whole*/, bool is_new) {
        ++tiles;
        shapes += is_new ? 1 : 0;
        if (warp.rank != 0) return;
        count_one(job.by_column.strips + walk.member * ceil_div(job.columns, kTile) + tile.block);
      },
      [&](int half, int32_t column, int64_t /*position*/) {
        ++listed[half];
        count_one(job.by_column.lists + walk.member * job.columns + column);
      });
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (listed[half] > 0) job.by_row.lists[walk.rows[half].stacked_row] = listed[half];
  }
  if (warp.rank != 0) return;
  job.by_row.strips[walk.strip] = tiles;
  job.shapes[walk.strip] = shapes;
}

struct DealJob {
  Strips strips;
  const int64_t* shape_starts;
  ListsAndStrips<const int64_t*> starts;
  Tile* tiles;
  TileShape* shapes;
  int32_t* neighbours;
  int64_t* entries;
};

__device__ void write_shape(const StripWalk& walk, const Sighting& tile, bool is_whole,
                            TileShape& shape) {
  const int lane = walk.warp.rank;
  const Stretch* own = tile.stretches;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = lane + half * kWarpSize;
    shape.rows[row] = own[half].bits;
    shape.before[row] = own[half].before - (is_whole ? tile.block * kTile : 0);
  }
  for (int column = 0; column < kTile; ++column) {
    const uint64_t rows = is_whole ? tile.square.rows
                                   : walk.rows_where((own[0].bits >> column & 1) != 0,
                                                     (own[1].bits >> column & 1) != 0);
    if (column % kWarpSize == lane) shape.columns[column] = rows;
  }
  if (lane != 0) return;
  shape.used_rows = tile.square.rows;
  shape.used_columns = tile.square.columns;
  shape.count = tile.square.count;
  shape.slide = is_whole ? kTile : 0;
}

__global__ void deal_kernel(const __grid_constant__ DealJob job) {
  const Team warp(kWarpSize);
  if (warp.index() >= job.strips.count) return;
  StripWalk walk(job.strips, warp);
  int64_t next_tile = job.starts.strips[walk.strip];
  int64_t shape = job.shape_starts[walk.strip] - 1;
  const auto start_of = [&](const RowReader& row) {
    return row.stacked_row < 0 ? 0 : job.starts.lists[row.stacked_row];
  };
  int64_t next_listed[2] = {start_of(walk.rows[0]), start_of(walk.rows[1])};
  walk.divide(
      [&](const Sighting& tile, bool is_whole, bool is_new) {
        if (is_new) write_shape(walk, tile, is_whole, job.shapes[++shape]);
        if (warp.rank == 0) job.tiles[next_tile++] = {tile.block, static_cast<int32_t>(shape)};
      },
      [&](int half, int32_t column, int64_t position) {
        job.neighbours[next_listed[half]] = column;
        job.entries[next_listed[half]++] = job.strips.order.entry_at(walk.member, position);
      });
}

/// `Groups`, for kernels.
struct GroupView {
  GroupView(const Census& census, const Groups& groups)
      : starts(groups.starts.data()),
        members(census.members),
        per_member(groups.per_member),
        count(members * per_member),
        hold_tiles(groups.hold_tiles),
        split_rule(census.rule) {}

  __device__ CutRule rule() const {
    return hold_tiles ? split_rule.for_strips(starts[count], members, per_member)
                      : split_rule.for_lists();
  }

  __device__ int64_t group_of(int64_t item) const {
    return first_where<int64_t>(0, count, [&](int64_t group) { return starts[group + 1] > item; });
  }

  const int64_t* starts;
  int64_t members;
  int64_t per_member;
  int64_t count;
  bool hold_tiles;
  SplitRule split_rule;
};

/// Turns the groups' counts into starts.
void add_up(const Context& context, const Census& census, Groups& groups, GroupTotals* totals) {
  exclusive_scan(OnCuda{}, context, groups.starts.view());
  const GroupView view(census, groups);
  int32_t* pieces = groups.piece_starts.data();
  for_each_index(context, kPlanOp, view.count + 1, [=] __device__(int64_t group) {
    const int64_t items = group < view.count ? view.starts[group + 1] - view.starts[group] : 0;
    pieces[group] = static_cast<int32_t>(view.rule().pieces_of(items));
  });
  exclusive_scan(OnCuda{}, context, groups.piece_starts.view());
  for_each_index(context, kPlanOp, view.members, [=] __device__(int64_t member) {
    const int32_t* own = pieces + member * view.per_member;
    atomicMax(&totals->most_pieces, own[view.per_member] - own[0]);
    if (member > 0) return;
    totals->items = view.starts[view.count];
    totals->pieces = pieces[view.count];
  });
}

Buffer<Piece> cut(const Context& context, const Census& census, const Groups& groups,
                  const GroupTotals& totals) {
  Buffer<Piece> result(context, totals.pieces);
  const GroupView view(census, groups);
  const int32_t* firsts = groups.piece_starts.data();
  Piece* pieces = result.data();
  for_each_index(context, kPlanOp, totals.pieces > 0 ? view.count : 0, [=] __device__(int64_t i) {
    for (int32_t piece = firsts[i]; piece < firsts[i + 1]; ++piece) {
      pieces[piece] = view.rule().piece(view.starts[i], view.starts[i + 1], piece - firsts[i],
                                        i % view.per_member);
    }
  });
  return result;
}

/// Only the pieces are filled.
Items allocate_items(const Context& context, const Census& census, const Totals& totals,
                     Lines lines) {
  const auto& groups = census.sides[static_cast<int>(lines)];
  const auto& own = totals.sides[static_cast<int>(lines)];
  return {{context, own.strips.items},
          {context, own.lists.items},
          {context, own.lists.items},
          {cut(context, census, groups.lists, own.lists),
           cut(context, census, groups.strips, own.strips)}};
}

struct TileMover {
  __device__ int32_t neighbour_of(int64_t item) const { return from[item].block; }

  __device__ void move(int64_t item, int64_t place, int32_t block) const {
    to[place] = {block, from[item].shape};
  }

  const Tile* from;
  Tile* to;
};

struct ListMover {
  __device__ int32_t neighbour_of(int64_t item) const { return from_neighbours[item]; }

  __device__ void move(int64_t item, int64_t place, int32_t row) const {
    to_neighbours[place] = row;
    to_entries[place] = from_entries[item];
  }

  const int32_t* from_neighbours;
  const int64_t* from_entries;
  int32_t* to_neighbours;
  int64_t* to_entries;
};

/// Sorts the `count` items of `from` by their neighbours, which are below `neighbours`. Calls
/// `mover.move(item, place, its group within the member)` for each.
template <class Mover>
void regroup(const Context& context, const GroupView& from, int64_t count, int64_t neighbours,
             const Mover& mover) {
  Buffer<uint64_t> keys(context, count);
  Buffer<int32_t> order(context, count);
  uint64_t* key = keys.data();
  int32_t* unsorted = order.data();
  for_each_index(context, kPlanOp, count, [=] __device__(int64_t i) {
    const int64_t member = from.members > 1 ? from.group_of(i) / from.per_member : 0;
    key[i] = member * neighbours + mover.neighbour_of(i);
    unsorted[i] = static_cast<int32_t>(i);
  });
  if (count > 1) {
    sort_by_key(OnCuda{}, context, keys, order,
                std::bit_width<uint64_t>(from.members * neighbours));
  }
  const int32_t* sorted = order.data();
  for_each_index(context, kPlanOp, count, [=] __device__(int64_t place) {
    const int64_t item = sorted[place];
    mover.move(item, place, static_cast<int32_t>(from.group_of(item) % from.per_member));
  });
}

}  // namespace

Census take_census(const Context& context, const PatternShape& shape, const Entries& entries,
                   const SplitRule& rule, Totals* totals) {
  const auto groups = [&](int64_t per_member, bool hold_tiles) {
    const int64_t size = shape.members * per_member + 1;
    return Groups{Buffer<int64_t>::zeros(context, size), {context, size}, per_member, hold_tiles};
  };
  const auto side = [&](int64_t lines) {
    return ListsAndStrips<Groups>{groups(lines, false), groups(ceil_div(lines, kTile), true)};
  };
  const Strips strips = strips_of(shape, entries, rule, /*nnz=*/0);
  Census census{rule,
                shape.members,
                Buffer<int64_t>::zeros(context, strips.count + 1),
                {side(shape.rows), side(shape.columns)}};
  const auto counts = [&](int lines) {
    return ListsAndStrips<int64_t*>{census.sides[lines].lists.starts.data(),
                                    census.sides[lines].strips.starts.data()};
  };
  walk_strips(context, count_kernel,
              {strips, shape.columns, census.shape_starts.data(), counts(0), counts(1)});
  for (const int lines : {0, 1}) {
    add_up(context, census, census.sides[lines].lists, &totals->sides[lines].lists);
    add_up(context, census, census.sides[lines].strips, &totals->sides[lines].strips);
  }
  exclusive_scan(OnCuda{}, context, census.shape_starts.view());
  const int64_t* shapes = census.shape_starts.data() + strips.count;
  const int64_t* size = entries.row_starts.data() + shape.members * shape.rows;
  for_each_index(context, kPlanOp, 1, [=] __device__(int64_t /*i*/) {
    totals->shapes = *shapes;
    totals->entries = *size;
  });
  return census;
}

Items deal_out(const Context& context, const PatternShape& shape, const Entries& entries,
               const Census& census, const Totals& totals) {
  Items items = allocate_items(context, census, totals, Lines::kRows);
  items.shapes = {context, totals.shapes};
  const auto& by_row = census.sides[0];
  walk_strips(context, deal_kernel,
              {strips_of(shape, entries, census.rule, totals.entries / shape.members),
               census.shape_starts.data(),
               {by_row.lists.starts.data(), by_row.strips.starts.data()},
               items.tiles.data(),
               items.shapes.data(),
               items.neighbours.data(),
               items.entries.data()});
  return items;
}

Items transpose(const Context& context, const Items& by_row, const Census& census,
                const Totals& totals) {
  Items items = allocate_items(context, census, totals, Lines::kColumns);
  const auto& [rows, columns] = census.sides;
  regroup(context, {census, rows.strips}, by_row.tiles.size(), columns.strips.per_member,
          TileMover{by_row.tiles.data(), items.tiles.data()});
  regroup(context, {census, rows.lists}, by_row.entries.size(), columns.lists.per_member,
          ListMover{by_row.neighbours.data(), by_row.entries.data(), items.neighbours.data(),
                    items.entries.data()});
  return items;
}

}  // namespace skerry::attention::gpu
