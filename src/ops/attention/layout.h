// A pattern as kernels read it: plain pointers into the memory of one device.
//
// The members of a batch are stacked, so line i of member m is at m × lines + i. A line is a row,
// or in the transpose a column, and its neighbours are the columns, or the rows, of its entries.
// An entry's number is its index in per-entry arrays, below nnz.
#pragma once

#include <cstdint>

#include "skerry/base/api.h"

namespace skerry::attention {

enum class Lines : uint8_t { kRows, kColumns };

/// A kernel that has no tiles for its arguments asks for a layout that lists every entry.
enum class Engines : uint8_t { kTilesAndLists, kListsOnly };

/// Tiles are squares of this side, at multiples of it. One row of a tile is a 64-bit mask.
inline constexpr int kTile = 64;

SKERRY_HOST_DEVICE inline int count_bits(uint64_t bits) {
#ifdef __CUDA_ARCH__
  return __popcll(bits);
#else
  return __builtin_popcountll(bits);
#endif
}

/// Positions count the entries row by row, through all members. Within a row they go by column,
/// except that the repeats of a column come last.
struct EntryOrder {
  SKERRY_HOST_DEVICE int64_t entry_at(int64_t member, int64_t position) const {
    return entries != nullptr ? entries[position] : position - member * nnz;
  }

  const int64_t* row_starts;  ///< [members × rows + 1]: each row's first position.
  const int32_t* entries;     ///< By position. Null if the caller's order is this one.
  int64_t rows;
  int64_t nnz;
};

/// Which places of a tile hold an entry. Tiles that look alike share one, as a window's do. No bit
/// lies outside the matrix, and a place holds only the first of repeated entries.
struct TileShape {
  uint64_t rows[kTile];     ///< Bit c of rows[r] and...
  uint64_t columns[kTile];  ///< ...bit r of columns[c] stand for row r and column c.
  int32_t before[kTile];    ///< How many entries each row has to the left of the tile.
  uint64_t used_rows;       ///< The rows with an entry.
  uint64_t used_columns;
  int32_t count;
  /// A row has `slide` more entries to the left for each block of columns before the tile. Only a
  /// GPU's planner sets it, so that the full tiles of a strip share a shape.
  int32_t slide;
};

struct Tile {
  int32_t block;  ///< Its neighbours start at block × kTile.
  int32_t shape;
};

/// A stretch of a hub's list, or of a long strip of tiles.
struct Piece {
  int64_t first;  ///< Index into `neighbours` and `entries`, or into `tiles`.
  int32_t count;
  int32_t line;  ///< Within the member. For tiles, the block of lines.
};

/// Every entry is either in one tile or in one list. The transpose divides them in the same way.
struct Layout {
  SKERRY_HOST_DEVICE bool is_hub(int64_t stacked_line) const {
    return most_pieces > 0 && piece_starts[stacked_line] != piece_starts[stacked_line + 1];
  }

  SKERRY_HOST_DEVICE bool is_long_strip(int64_t stacked_block) const {
    return most_parts > 0 && part_starts[stacked_block] != part_starts[stacked_block + 1];
  }

  /// The part of that number among a member's, or null.
  SKERRY_HOST_DEVICE const Piece* part_of(int64_t member, int64_t number) const {
    const int64_t index = part_starts[member * blocks] + number;
    return index < part_starts[(member + 1) * blocks] ? parts + index : nullptr;
  }

  /// The number of the entry at a set bit of a tile. `row` and `column` are those of the matrix,
  /// also in the transpose.
  SKERRY_HOST_DEVICE int64_t tile_entry(int64_t member, const TileShape& shape, int64_t row,
                                        int64_t column) const {
    const uint64_t to_the_left = (uint64_t{1} << column % kTile) - 1;
    return order.entry_at(member, order.row_starts[member * order.rows + row] +
                                      shape.before[row % kTile] + column / kTile * shape.slide +
                                      count_bits(shape.rows[row % kTile] & to_the_left));
  }

  int64_t lines;   ///< Of one member.
  int64_t others;  ///< Every neighbour is below this.
  int64_t blocks;  ///< Of kTile lines, in one member.
  EntryOrder order;

  int64_t num_tiles;           ///< Of all members.
  const int64_t* tile_starts;  ///< [members × blocks + 1]
  const Tile* tiles;           ///< Ascending within a block of lines.
  const TileShape* shapes;

  int64_t num_listed;          ///< Of all members.
  const int64_t* list_starts;  ///< [members × lines + 1]
  const int32_t* neighbours;
  const int64_t* entries;  ///< The number of each listed entry.

  // A hub is a line whose list is so long that it is also cut into pieces, to be summed apart and
  // then merged in order. Other lines have none.
  int64_t most_pieces;  ///< At least those of any one member. If 0, the next two are not read.
  const int32_t* piece_starts;  ///< [members × lines + 1]
  const Piece* pieces;

  // For a GPU, a block of lines with far more tiles than the others has them cut into parts too.
  int64_t most_parts;
  const int32_t* part_starts;  ///< [members × blocks + 1]
  const Piece* parts;
};

}  // namespace skerry::attention
