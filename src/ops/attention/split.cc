#include "ops/attention/split.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <string_view>
#include <unordered_map>

#include "base/math.h"

namespace skerry::attention {
namespace {

/// Calls `use(column, count, index in the row, is repeat)` for the runs of a row, cut at the tiles.
template <class Use>
void for_each_stretch(std::span<const Run> runs, Use use) {
  int64_t index = 0;
  int64_t reached = 0;
  bool repeats = false;
  for (const Run& run : runs) {
    repeats = repeats || run.column < reached;
    reached = run.end();
    for (int64_t column = run.column; column < reached;) {
      const int64_t count = std::min(kTile - column % kTile, reached - column);
      use(column, count, index, repeats);
      column += count;
      index += count;
    }
  }
}

/// Of `members` × `groups` groups.
Cuts cut(const std::vector<int64_t>& starts, int64_t members, int64_t groups, const CutRule& rule) {
  Cuts cuts{.starts = {0}};
  for (int64_t member = 0; member < members; ++member) {
    const int64_t earlier = std::ssize(cuts.pieces);
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t* items = &starts[member * groups + group];
      for (int64_t number = 0; number < rule.pieces_of(items[1] - items[0]); ++number) {
        cuts.pieces.push_back(rule.piece(items[0], items[1], number, group));
      }
      cuts.starts.push_back(static_cast<int32_t>(cuts.pieces.size()));
    }
    cuts.most = std::max(cuts.most, std::ssize(cuts.pieces) - earlier);
  }
  if (cuts.pieces.empty()) return {};
  return cuts;
}

void cut_long_lines(Side& side, int64_t members, const SplitRule& rule) {
  side.hubs = cut(side.list_starts, members, side.lines, rule.for_lists());
  if (rule.part_tiles == 0 || side.tiles.empty()) return;
  const int64_t blocks = ceil_div(side.lines, kTile);
  side.strips = cut(side.tile_starts, members, blocks,
                    rule.for_strips(std::ssize(side.tiles), members, blocks));
}

/// Takes one block of rows at a time, in time that follows its runs and tiles.
class Splitter {
 public:
  Splitter(const Runs& runs, int64_t rows, int64_t columns, const SplitRule& rule)
      : runs_(runs), rule_(rule), squares_(ceil_div(columns, kTile)) {
    result_.by_row = {.lines = rows, .others = columns, .tile_starts = {0}, .list_starts = {0}};
    // Where runs are short, nearly every entry will be listed.
    if (runs.size() > 2 * std::ssize(runs.runs)) return;
    result_.by_row.neighbours.reserve(runs.size());
    result_.by_row.entries.reserve(runs.size());
  }

  void add_block(int64_t member, int64_t first_row) {
    const int64_t rows = result_.by_row.lines;
    const int64_t first = member * rows + first_row;
    const int64_t count = std::min<int64_t>(kTile, rows - first_row);
    for (int64_t row = 0; row < count; ++row) survey(first + row, row);
    choose_tiles();
    for (int64_t row = 0; row < count; ++row) {
      deal_out(first + row, row, runs_.row_starts[member * rows]);
    }
    for (size_t i = 0; i < drafts_.size(); ++i) {
      result_.by_row.tiles.push_back({chosen_[i], intern(drafts_[i], squares_[chosen_[i]])});
    }
    result_.by_row.tile_starts.push_back(std::ssize(result_.by_row.tiles));
    for (const int32_t block : touched_) squares_[block] = {};
    touched_.clear();
  }

  Split finish(int64_t members) && {
    cut_long_lines(result_.by_row, members, rule_);
    return std::move(result_);
  }

 private:
  struct Candidate : Square {
    int32_t draft = -1;
  };

  struct Draft {
    std::array<uint64_t, kTile> rows;
    std::array<int32_t, kTile> before;
  };

  void survey(int64_t stacked_row, int64_t row) {
    for_each_stretch(runs_.of_row(stacked_row),
                     [&](int64_t column, int64_t count, int64_t, bool repeats) {
                       if (repeats) return;
                       Square& square = squares_[column / kTile];
                       if (square.count == 0)
                         touched_.push_back(static_cast<int32_t>(column / kTile));
                       square.rows |= uint64_t{1} << row;
                       square.columns |= bit_range(column % kTile, count);
                       square.count += static_cast<int32_t>(count);
                     });
  }

  bool is_well_filled(int64_t block) const {
    return block >= 0 && block < std::ssize(squares_) && rule_.is_well_filled(squares_[block]);
  }

  bool is_corner(int64_t block) const {
    return squares_[block].may_be_corner() &&
           (is_well_filled(block - 1) || is_well_filled(block + 1));
  }

  void choose_tiles() {
    chosen_.clear();
    for (const int32_t block : touched_) {
      if (is_well_filled(block) || is_corner(block)) chosen_.push_back(block);
    }
    std::ranges::sort(chosen_);
    drafts_.assign(chosen_.size(), {});
    for (int32_t i = 0; i < std::ssize(chosen_); ++i) squares_[chosen_[i]].draft = i;
  }

  void deal_out(int64_t stacked_row, int64_t row, int64_t member_start) {
    Side& side = result_.by_row;
    for_each_stretch(
        runs_.of_row(stacked_row), [&](int64_t column, int64_t count, int64_t index, bool repeats) {
          if (const int32_t tile = squares_[column / kTile].draft; tile >= 0 && !repeats) {
            Draft& draft = drafts_[tile];
            if (draft.rows[row] == 0) draft.before[row] = static_cast<int32_t>(index);
            draft.rows[row] |= bit_range(column % kTile, count);
            return;
          }
          for (int64_t i = 0; i < count; ++i) {
            const int64_t position = runs_.row_starts[stacked_row] + index + i;
            side.neighbours.push_back(static_cast<int32_t>(column + i));
            side.entries.push_back(runs_.entries.empty() ? position - member_start
                                                         : runs_.entries[position]);
          }
        });
    side.list_starts.push_back(std::ssize(side.neighbours));
  }

  int32_t intern(const Draft& draft, const Square& square) {
    const size_t hash =
        std::hash<std::string_view>()({reinterpret_cast<const char*>(&draft), sizeof(draft)});
    for (auto [known, end] = by_hash_.equal_range(hash); known != end; ++known) {
      const TileShape& shape = result_.shapes[known->second];
      if (std::ranges::equal(shape.rows, draft.rows) &&
          std::ranges::equal(shape.before, draft.before)) {
        return known->second;
      }
    }
    TileShape& shape = result_.shapes.emplace_back();
    std::ranges::copy(draft.rows, shape.rows);
    std::ranges::copy(draft.before, shape.before);
    for (int row = 0; row < kTile; ++row) {
      for (uint64_t bits = draft.rows[row]; bits != 0; bits &= bits - 1) {
        shape.columns[std::countr_zero(bits)] |= uint64_t{1} << row;
      }
    }
    shape.used_rows = square.rows;
    shape.used_columns = square.columns;
    shape.count = square.count;
    return by_hash_.emplace(hash, static_cast<int32_t>(result_.shapes.size() - 1))->second;
  }

  const Runs& runs_;
  SplitRule rule_;
  std::vector<Candidate> squares_;  // By block of columns.
  std::vector<int32_t> touched_;
  std::vector<int32_t> chosen_;
  std::vector<Draft> drafts_;
  std::unordered_multimap<size_t, int32_t> by_hash_;
  Split result_;
};

/// A counting sort of the items of `members` × `groups` groups by `key_of(item)`, which is below
/// `keys`. Calls `move(item, place, group)` for each, and returns the new groups' starts.
template <class KeyOf, class Move>
std::vector<int64_t> regroup(const std::vector<int64_t>& starts, int64_t members, int64_t groups,
                             int64_t keys, KeyOf key_of, Move move) {
  const auto for_each_item = [&](auto use) {
    for (int64_t stacked = 0; stacked < members * groups; ++stacked) {
      const int64_t first_key = stacked / groups * keys;
      const auto group = static_cast<int32_t>(stacked % groups);
      for (int64_t item = starts[stacked]; item < starts[stacked + 1]; ++item) {
        use(item, first_key + key_of(item), group);
      }
    }
  };
  // Counted two places on, so that the cursors end up as the starts.
  std::vector<int64_t> cursors(members * keys + 2);
  for_each_item([&](int64_t, int64_t key, int32_t) { ++cursors[key + 2]; });
  std::partial_sum(cursors.begin(), cursors.end(), cursors.begin());
  for_each_item(
      [&](int64_t item, int64_t key, int32_t group) { move(item, cursors[key + 1]++, group); });
  cursors.pop_back();
  return cursors;
}

}  // namespace

Split split(const Runs& runs, int64_t members, int64_t rows, int64_t columns,
            const SplitRule& rule) {
  Splitter splitter(runs, rows, columns, rule);
  for (int64_t member = 0; member < members; ++member) {
    for (int64_t row = 0; row < rows; row += kTile) splitter.add_block(member, row);
  }
  return std::move(splitter).finish(members);
}

Side transpose(const Side& by_row, int64_t members, const SplitRule& rule) {
  Side side{.lines = by_row.others, .others = by_row.lines};
  side.tiles.resize(by_row.tiles.size());
  side.tile_starts = regroup(
      by_row.tile_starts, members, ceil_div(by_row.lines, kTile), ceil_div(side.lines, kTile),
      [&](int64_t tile) { return by_row.tiles[tile].block; },
      [&](int64_t tile, int64_t place, int32_t block) {
        side.tiles[place] = {block, by_row.tiles[tile].shape};
      });
  side.neighbours.resize(by_row.neighbours.size());
  side.entries.resize(by_row.entries.size());
  side.list_starts = regroup(
      by_row.list_starts, members, by_row.lines, side.lines,
      [&](int64_t item) { return by_row.neighbours[item]; },
      [&](int64_t item, int64_t place, int32_t row) {
        side.neighbours[place] = row;
        side.entries[place] = by_row.entries[item];
      });
  cut_long_lines(side, members, rule);
  return side;
}

}  // namespace skerry::attention
