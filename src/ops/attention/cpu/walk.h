// Runs a pass over a layout. A task owns a block of lines and adds up their terms in a fixed order:
// the tiles, then the lists. So no result depends on the threads.
//
// A pass is made for each task from (its job, the primitives, an arena), and has:
//   open(block)              starts the lines' sums
//   turn_to(block)           moves to a query head of the group, and returns its filter
//   visit(engine)            takes a tile or a batch
//   drop(engine)             takes the entries that the filter removed from it
//   state_size()             how many numbers the next two move
//   save(state)              writes the sums of line 0, after a piece of a hub
//   merge(line, state)       adds those
//   close()                  writes the results
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/attention/cpu/list_engine.h"
#include "ops/attention/cpu/tile_engine.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

namespace skerry::attention {

struct Route {
  const Layout* layout;
  Lines lines;
  DType dtype;
  Slices slices;
  int64_t widest;                   ///< Of the vectors.
  int64_t group = 1;                ///< The query heads whose terms go into one result.
  const bool* is_needed = nullptr;  ///< If not null, it is read when the stream gets there.
};

inline Route route_of(const Context& context, const Plan& plan, const Attention& problem,
                      Lines lines) {
  const bool has_edges = problem.edge_keys || problem.edge_values;
  return {&plan.layout(context, lines, has_edges ? Engines::kListsOnly : Engines::kTilesAndLists),
          lines,
          problem.dtype,
          problem.slices,
          std::max(problem.key_width, problem.value_width),
          lines == Lines::kRows ? 1 : problem.group};
}

/// One task.
template <class Sum, class Pass>
class Walker {
 public:
  Walker(const Route& route, const typename Pass::Job& job, const Primitives<Sum>& primitives,
         Arena<Sum>& arena)
      : route_(route),
        layout_(*route.layout),
        pass_(job, primitives, arena),
        tiles_(primitives, layout_, route.lines, route.dtype, arena, route.widest),
        lists_(primitives, layout_, route.lines) {}

  /// The room for the sums of all pieces of hubs.
  int64_t states_size() const { return state_index(route_.slices.count(), 0); }

  void run_piece(int64_t slice, int64_t index, Sum* states) {
    Block block = block_at(slice, 0, 1);
    const int32_t* starts = layout_.piece_starts + block.member * layout_.lines;
    if (index >= starts[layout_.lines] - starts[0]) return;
    const Piece& piece = layout_.pieces[starts[0] + index];
    block.first = piece.line;
    pass_.open(block);
    const int64_t end = piece.first + piece.count;
    run_lists(block, pass_.turn_to(block), 0, &end, piece.first, end);
    pass_.save(states + state_index(slice, index));
  }

  void run_block(int64_t group, int64_t index, const Sum* states) {
    const int64_t first = index * kTile;
    const int64_t count = std::min<int64_t>(kTile, layout_.lines - first);
    for (int64_t head = 0; head < route_.group; ++head) {
      Block block = block_at(group * route_.group + head, first, count);
      block.next_count = std::min<int64_t>(kTile, layout_.lines - first - count);
      if (head == 0) pass_.open(block);
      const Filter<Sum> filter = pass_.turn_to(block);
      const int64_t* starts = layout_.tile_starts + block.member * layout_.blocks + index;
      for (int64_t tile = starts[0]; tile < starts[1]; ++tile) {
        const Next next = after(tile, starts, index > 0);
        if (tiles_.open(block, layout_.tiles[tile], next, filter)) pass_.visit(tiles_);
        pass_.drop(tiles_);
      }
      run_lists_and_hubs(block, filter, states);
    }
    pass_.close();
  }

 private:
  Block block_at(int64_t slice, int64_t first, int64_t count) const {
    const int64_t batch = slice / route_.slices.heads;
    const int64_t head = slice % route_.slices.heads;
    return {batch, head, slice, route_.slices.member(batch, head), first, count};
  }

  /// `starts` points to the block's element of `tile_starts`. In a narrow band, the block before
  /// has brought in all vectors but the last tile's, and prefetching those again costs 4%.
  Next after(int64_t tile, const int64_t* starts, bool has_earlier_block) const {
    constexpr int64_t kTilesInCache = 12;
    if (tile + 1 == starts[1]) return {.is_end = true};
    const Tile* next = &layout_.tiles[tile + 1];
    const bool is_warm =
        has_earlier_block && starts[0] - starts[-1] <= kTilesInCache &&
        std::ranges::binary_search(layout_.tiles + starts[-1], layout_.tiles + starts[0],
                                   next->block, {}, &Tile::block);
    return {.cold_tile = is_warm ? nullptr : next};
  }

  int64_t state_index(int64_t slice, int64_t piece) const {
    return (slice * layout_.most_pieces + piece) * pass_.state_size();
  }

  void run_lists_and_hubs(const Block& block, const Filter<Sum>& filter, const Sum* states) {
    const int64_t member_start = block.member * layout_.lines;
    const int64_t* starts = layout_.list_starts + member_start + block.first;
    int32_t next = 0;
    for (int32_t line = 0; layout_.most_pieces > 0 && line < block.count; ++line) {
      if (!layout_.is_hub(member_start + block.first + line)) continue;
      run_lists(block, filter, next, starts + 1, starts[next], starts[line]);
      next = line + 1;
      const int32_t* pieces = layout_.piece_starts + member_start;
      for (int32_t i = pieces[block.first + line]; i < pieces[block.first + next]; ++i) {
        pass_.merge(line, states + state_index(block.slice, i - pieces[0]));
      }
    }
    run_lists(block, filter, next, starts + 1, starts[next], starts[block.count]);
  }

  void run_lists(const Block& block, const Filter<Sum>& filter, int32_t line, const int64_t* ends,
                 int64_t first, int64_t end) {
    for (; first < end; first += ListEngine<Sum>::kCapacity) {
      while (ends[line] <= first) ++line;
      const int64_t stop = std::min(first + ListEngine<Sum>::kCapacity, end);
      if (lists_.open(block, line, ends, first, stop, filter)) pass_.visit(lists_);
      pass_.drop(lists_);
    }
  }

  const Route& route_;
  const Layout& layout_;
  Pass pass_;
  TileEngine<Sum> tiles_;
  ListEngine<Sum> lists_;
};

template <class Sum, class Pass>
void queue_walk(const Context& context, const Route& route, const typename Pass::Job& job) {
  const Primitives<Sum> primitives = primitives_for<Sum>(route.dtype);
  const int64_t pieces = route.layout->most_pieces;
  const int64_t blocks = route.layout->blocks;
  const int64_t slices = route.slices.count();
  const int workers =
      static_cast<int>(std::min<int64_t>(get_num_threads(), slices * std::max(blocks, pieces)));
  Arena<Sum> measure;
  Buffer<Sum> states(context, Walker<Sum, Pass>(route, job, primitives, measure).states_size());
  Buffer<Sum> scratch(context, workers * measure.used());
  detail::enqueue(context.stream(), [=, saved = states.data(), memory = scratch.data()] {
    if (route.is_needed != nullptr && !*route.is_needed) return;
    const auto for_each_task = [&](int64_t count, auto run) {
      parallel_for(count, 1, workers, [&](int64_t task, int64_t, int worker) {
        Arena<Sum> arena(memory + worker * measure.used());
        Walker<Sum, Pass> walker(route, job, primitives, arena);
        run(walker, task);
      });
    };
    for_each_task(slices * pieces, [&](auto& walker, int64_t task) {
      walker.run_piece(task / pieces, task % pieces, saved);
    });
    for_each_task(slices / route.group * blocks, [&](auto& walker, int64_t task) {
      walker.run_block(task / blocks, task % blocks, saved);
    });
  });
}

/// Zeroes a block's sums. Tiles add to whole boxes, so past the block's end too.
template <class Sum>
void clear_sums(Padded<Sum> sums, const Block& block) {
  std::fill(sums.data, sums.row(round_up(block.count, 16)), 0);
}

template <class Sum>
void add_state(const Sum* state, int64_t count, Sum* to) {
  for (int64_t i = 0; i < count; ++i) to[i] += state[i];
}

/// places[place] += by_entry[entry], by way of `spare`.
template <class Sum, class Engine>
void add_entries(const Engine& engine, const Sum* by_entry, Sum* spare, Sum* places) {
  if (by_entry == nullptr) return;
  engine.read(by_entry, spare);
  const int64_t first = engine.first_place();
  add_state(spare + first, engine.end_place() - first, places + first);
}

}  // namespace skerry::attention
