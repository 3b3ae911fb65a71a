#include "tensor/tiles.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/math.h"

namespace skerry::detail {
namespace {

/// Where all operands run the same way, this much of each stays in the L1 cache together.
constexpr int64_t kStraightTileBytes = 8192;

/// The lines of a crossed tile. Each operand is then read in runs of several cache lines.
constexpr int64_t kCrossedLines = 64;

/// A tile of so few elements would take longer to set up than to do.
constexpr int64_t kSmallBlock = 49;

template <class Word>
void move_each(Patch from, Patch to, TileSize size) {
  for (int64_t line = 0; line < size.height; ++line) {
    const std::byte* source = from.data + line * from.pitch;
    std::byte* target = to.data + line * to.pitch;
    for (int64_t i = 0; i < size.width; ++i) {
      std::memcpy(target + i * to.step, source + i * from.step, sizeof(Word));
    }
  }
}

/// To lines without gaps, from every `kSpacing`th element, or with 0 from any. The compiler makes
/// vectors of the former.
template <class Word, int64_t kSpacing>
void gather_lines(Patch from, Patch to, TileSize size) {
  constexpr int64_t kRun = 256 / sizeof(Word);
  const int64_t step = kSpacing != 0 ? kSpacing * int64_t{sizeof(Word)} : from.step;
  const bool streams = step > 0 && step <= 64;
  for (int64_t line = 0; line < size.height; ++line) {
    const std::byte* source = from.data + line * from.pitch;
    std::byte* target = to.data + line * to.pitch;
    const auto move = [=](int64_t i) {
      Word word;
      std::memcpy(&word, source + i * step, sizeof(Word));
      std::memcpy(target + i * sizeof(Word), &word, sizeof(Word));
    };
    int64_t done = 0;
    for (; done + kRun <= size.width; done += kRun) {
      if (streams) prefetch(source + done * step, kPrefetchBytes, kRun * step);
      SKERRY_INDEPENDENT_LOOP
      for (int64_t i = done; i < done + kRun; ++i) move(i);
    }
    SKERRY_INDEPENDENT_LOOP
    for (int64_t i = done; i < size.width; ++i) move(i);
  }
}

template <class Word>
void fill_lines(Patch from, Patch to, TileSize size) {
  for (int64_t line = 0; line < size.height; ++line) {
    Word word;
    std::memcpy(&word, from.data + line * from.pitch, sizeof(Word));
    std::byte* target = to.data + line * to.pitch;
    std::array<Word, 64 / sizeof(Word)> run;
    run.fill(word);
    int64_t i = 0;
    for (; i + std::ssize(run) <= size.width; i += std::ssize(run))
      std::memcpy(target + i * sizeof(Word), run.data(), sizeof(run));
    for (; i < size.width; ++i) std::memcpy(target + i * sizeof(Word), &word, sizeof(Word));
  }
}

Patch shifted(Patch patch, int64_t column, int64_t line) {
  return {patch.data + column * patch.step + line * patch.pitch, patch.step, patch.pitch};
}

Patch transposed(Patch patch) { return {patch.data, patch.pitch, patch.step}; }

/// For a source whose columns have no gaps, and a target whose lines have none. The compiler
/// transposes each square in registers.
template <class Word>
void transpose(Patch from, Patch to, TileSize size) {
  constexpr int64_t kSide = 4;
  const int64_t width = size.width / kSide * kSide;
  const int64_t height = size.height / kSide * kSide;
  for (int64_t column = 0; column < width; column += kSide) {
    for (int64_t i = 0; i < kSide; ++i) {
      prefetch_later_line(transposed(from), {size.height, size.width}, column + kSide + i);
    }
    for (int64_t line = 0; line < height; line += kSide) {
      Word square[kSide][kSide];
      for (int64_t i = 0; i < kSide; ++i) {
        std::memcpy(square[i], shifted(from, column + i, line).data, sizeof(square[i]));
      }
      for (int64_t j = 0; j < kSide; ++j) {
        const Word row[kSide] = {square[0][j], square[1][j], square[2][j], square[3][j]};
        std::memcpy(shifted(to, column, line + j).data, row, sizeof(row));
      }
    }
  }
  if (width < size.width) {
    move_each<Word>(shifted(from, width, 0), shifted(to, width, 0), {size.width - width, height});
  }
  if (height < size.height) {
    move_each<Word>(shifted(from, 0, height), shifted(to, 0, height),
                    {size.width, size.height - height});
  }
}

/// `transpose` for a source that is one run of short columns, as points' coordinates are. Returns
/// whether it is.
template <class Word, int64_t kHeight = 4>
bool deal_lines(Patch from, Patch to, TileSize size) {
  constexpr int64_t kBytes = sizeof(Word);
  constexpr int64_t kRun = 64 / kBytes;
  if (size.height != kHeight || from.step != kHeight * kBytes) {
    if constexpr (kHeight > 2) return deal_lines<Word, kHeight - 1>(from, to, size);
    return false;
  }
  int64_t done = 0;
  for (; done + kRun <= size.width; done += kRun) {
    Word columns[kRun][kHeight];
    prefetch(from.data + done * from.step, kPrefetchBytes, sizeof(columns));
    std::memcpy(columns, from.data + done * from.step, sizeof(columns));
    for (int64_t line = 0; line < kHeight; ++line) {
      Word run[kRun];
      for (int64_t i = 0; i < kRun; ++i) run[i] = columns[i][line];
      std::memcpy(shifted(to, done, line).data, run, sizeof(run));
    }
  }
  move_each<Word>(shifted(from, done, 0), shifted(to, done, 0), {size.width - done, kHeight});
  return true;
}

template <class Word>
void move_words(Patch from, Patch to, TileSize size) {
  constexpr int64_t kBytes = sizeof(Word);
  const bool has_runs = from.step == kBytes || from.step == 0 || from.pitch == kBytes;
  const int64_t short_line = has_runs ? 4 : 8;
  if (size.width < short_line && size.height > size.width) {
    move_each<Word>(transposed(from), transposed(to), {size.height, size.width});
  } else if (to.step == kBytes && from.step == kBytes) {
    for (int64_t line = 0; line < size.height; ++line) {
      prefetch_later_line(from, size, line);
      prefetch_later_line(to, size, line);
      std::memcpy(shifted(to, 0, line).data, shifted(from, 0, line).data, size.width * kBytes);
    }
  } else if (to.step == kBytes && from.step == 0) {
    fill_lines<Word>(from, to, size);
  } else if (to.step == kBytes && from.pitch == kBytes) {
    if (!deal_lines<Word>(from, to, size)) transpose<Word>(from, to, size);
  } else if (to.step == kBytes && from.step == 2 * kBytes) {
    gather_lines<Word, 2>(from, to, size);
  } else if (to.step == kBytes) {
    gather_lines<Word, 0>(from, to, size);
  } else {
    move_each<Word>(from, to, size);
  }
}

}  // namespace

void move_patch(int64_t element_bytes, Patch from, Patch to, TileSize size) {
  if (element_bytes == 1) return move_words<uint8_t>(from, to, size);
  if (element_bytes == 2) return move_words<uint16_t>(from, to, size);
  if (element_bytes == 4) return move_words<uint32_t>(from, to, size);
  if (element_bytes == 8) return move_words<uint64_t>(from, to, size);
  move_words<std::array<uint64_t, 2>>(from, to, size);
}

WalkTiles::WalkTiles(const Walk& walk, int64_t element_bytes, int64_t task)
    : walk_(walk), task_(task) {
  const bool has_small_blocks = walk.count(0, 2) <= kSmallBlock;
  if (walk.rank > 2 && has_small_blocks && walk.axes[2].extent > walk.axes[1].extent) outer_ = 2;
  const int64_t bytes = is_crossed() ? kTileBytes : kStraightTileBytes;
  const int64_t elements = element_bytes > 0 ? std::min(bytes / element_bytes, task) : task;
  const int64_t outer_extent = walk.axes[outer_].extent;
  const int64_t lines = is_crossed() ? std::min(outer_extent, kCrossedLines) : 1;
  size_.width = std::min(walk.axes[0].extent, elements / lines);
  size_.height = std::min(outer_extent, elements / size_.width);
  across_ = ceil_div(walk.axes[0].extent, size_.width) * walk.count(1, outer_);
  down_ = ceil_div(outer_extent, size_.height);
}

int64_t WalkTiles::grain() const {
  // Tiles whose lines alternate in memory go to one thread.
  return round_up(ceil_div(task_, size_.width * size_.height), walk_.count(1, outer_));
}

WalkTile WalkTiles::operator[](int64_t index) const {
  const WalkAxis& inner = walk_.axes[0];
  const WalkAxis& outer = walk_.axes[outer_];
  int64_t offsets[kMaxOperands] = {};
  const int64_t column = walk_.locate(1, outer_, index % across_, offsets) * size_.width;
  const int64_t line = index / across_ % down_ * size_.height;
  walk_.locate(outer_ + 1, walk_.rank, index / across_ / down_, offsets);
  WalkTile tile;
  tile.size = {std::min(size_.width, inner.extent - column),
               std::min(size_.height, outer.extent - line)};
  for (int k = 0; k < kMaxOperands; ++k) {
    tile.patches[k] =
        shifted({walk_.data[k] + offsets[k], inner.strides[k], outer.strides[k]}, column, line);
  }
  return tile;
}

}  // namespace skerry::detail
