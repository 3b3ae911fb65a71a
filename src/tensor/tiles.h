// The CPU takes a walk in tiles: rectangles of two axes that fit in the cache. They are the first
// two, or for a batch of very small matrices the first and the third.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "skerry/iterator/loops.h"
#include "skerry/iterator/walk.h"
#include "skerry/runtime/for_range.h"

namespace skerry::detail {

/// The most bytes that one operand has in a tile. It is the size of the buffers on the stack.
inline constexpr int64_t kTileBytes = 32768;

/// `height` lines of `width` elements.
struct TileSize {
  int64_t width;
  int64_t height;

  bool operator==(const TileSize&) const = default;
};

/// Where an operand has a tile's elements, at any alignment.
struct Patch {
  std::byte* data;
  int64_t step;   ///< The bytes from one element of a line to the next.
  int64_t pitch;  ///< The bytes from one line to the next.
};

/// Call before working on `line`, which has no gaps. The processor does not foresee the jump from
/// one short line to the next.
[[gnu::always_inline]] inline void prefetch_later_line(Patch patch, TileSize size, int64_t line) {
  constexpr int64_t kLead = 4;
  const int64_t bytes = size.width * patch.step;
  if (line + kLead < size.height && bytes <= kPrefetchBytes / kLead && patch.pitch != bytes) {
    prefetch(patch.data, (line + kLead) * patch.pitch, bytes);
  }
}

/// Copies elements of 1, 2, 4, 8 or 16 bytes.
void move_patch(int64_t element_bytes, Patch from, Patch to, TileSize size);

/// How many of `total` elements pay for waking a thread. Narrow ones go by faster, so a task takes
/// more of them while that leaves enough tasks.
inline int64_t task_elements(int64_t total, int64_t element_bytes) {
  constexpr int64_t kFewest = Range::kDefaultGrain;
  return std::clamp(total / 4, kFewest, std::max(kFewest, kFewest * 4 / element_bytes));
}

struct WalkTile {
  TileSize size;
  Patch patches[kMaxOperands];
};

class WalkTiles {
 public:
  /// `element_bytes` is that of the widest type that is held in a buffer, or 0 if none is. A task
  /// has about `task` elements.
  WalkTiles(const Walk& walk, int64_t element_bytes, int64_t task = Range::kDefaultGrain);

  int64_t count() const { return across_ * down_ * walk_.count(outer_ + 1, walk_.rank); }

  /// Whether some operand lies across the lines of a tile.
  bool is_crossed() const { return walk_.crossed && outer_ == 1; }

  /// The tiles of a task.
  int64_t grain() const;

  WalkTile operator[](int64_t index) const;

 private:
  const Walk& walk_;
  int64_t task_;
  int outer_ = 1;  ///< The axis from one line of a tile to the next.
  TileSize size_;
  int64_t across_;
  int64_t down_;
};

}  // namespace skerry::detail
