// One source for both platforms.
#include "ops/maps/find_cells.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/check.h"
#include "base/math.h"
#include "ops/conv/lattice.h"
#include "ops/maps/pairing.h"
#include "skerry/runtime/for_range.h"

namespace skerry::maps {
namespace {

/// Each call of a loop takes a run of a line: all of it on the CPU, and one cell on a GPU.
struct Runs {
  Runs(const Context& context, int64_t cells)
      : width(cells),
        length(context.device() == cpu() ? cells : 1),
        per_line(context.device() == cpu() ? 1 : cells) {}

  Range over(int64_t lines) const {
    return {lines * per_line, "find cells", ceil_div(Range::kDefaultGrain / 4, length)};
  }

  SKERRY_HOST_DEVICE int64_t line(int64_t run) const { return run / per_line; }
  SKERRY_HOST_DEVICE int64_t begin(int64_t run) const { return run % per_line; }

  int64_t width;
  int64_t length;
  int64_t per_line;
};

/// Threads that meet write the same value.
struct MarkSite {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, uint8_t* marks) const {
    int64_t layer = 0;
    if (keys[i] != kNone) marks[projection.cell_of(keys[i], layer)] = 1;
  }

  Projection projection;
};

/// Marks the cells whose column of the window meets one with a row of its own.
struct MarkDown {
  SKERRY_HOST_DEVICE void operator()(int64_t run, uint8_t* all) const {
    const int64_t line = runs.line(run);
    uint8_t* const marks = all + run * runs.length;
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      const int32_t source = axis.source(line % axis.out, tap);
      if (source < 0) continue;
      const int32_t* const rows = from.line(line / axis.out, source) + runs.begin(run);
      const int32_t background = from.background;
      for (int64_t x = 0, end = runs.length; x < end; ++x) marks[x] |= rows[x] >= background;
    }
  }

  Runs runs;
  CellView from;
  Axis axis;
};

struct MarkAcross {
  SKERRY_HOST_DEVICE void operator()(int64_t run, const int32_t* sources, const uint8_t* down,
                                     uint8_t* all) const {
    const uint8_t* const line = down + runs.line(run) * axis.in;
    uint8_t* const marks = all + run * runs.length;
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      const int32_t* const columns = sources + tap * axis.out + runs.begin(run);
      for (int64_t x = 0, end = runs.length; x < end; ++x) {
        if (columns[x] >= 0) marks[x] |= line[columns[x]];
      }
    }
  }

  Runs runs;
  Axis axis;
};

struct CountMarks {
  SKERRY_HOST_DEVICE void operator()(int64_t run, const uint8_t* marks, int32_t* counts) const {
    int32_t count = 0;
    for (int64_t x = 0; x < length; ++x) count += marks[run * length + x];
    counts[run] = count;
  }

  int64_t length;
};

/// `classes` are those of the lines down, then of those across.
struct NumberCells {
  SKERRY_HOST_DEVICE void operator()(int64_t run, const int64_t* classes, const uint8_t* marks,
                                     const int32_t* starts, int32_t* rows, uint64_t* keys) const {
    const int64_t first = run * runs.length;
    const int64_t length = runs.length;
    const int64_t* const across = classes + height + runs.begin(run);
    const int64_t shared = classes[runs.line(run) % height] * classes_across;
    for (int64_t x = 0; x < length; ++x) rows[first + x] = static_cast<int32_t>(shared + across[x]);
    const int64_t own = run - height * runs.per_line;
    if (own < 0) return;
    const int32_t end = background + starts[own + 1];
    int32_t next = background + starts[own];
    for (int64_t x = 0; next < end; ++x) {
      if (marks[own * length + x] == 0) continue;
      keys[next] = first + x;
      rows[first + x] = next++;
    }
  }

  Runs runs;
  int64_t height;
  int64_t classes_across;
  int32_t background;
};

struct PlaceBackground {
  SKERRY_HOST_DEVICE void operator()(int64_t row, const int64_t* firsts, uint64_t* keys) const {
    keys[row] = firsts[row / classes_across] * width + firsts[classes_down + row % classes_across];
  }

  int64_t classes_down;
  int64_t classes_across;
  int64_t width;
};

/// `describe(line, traits)` gives all that the line's background depends on.
template <class Describe>
Lines sort_lines(int64_t count, Describe describe) {
  Lines lines;
  std::map<std::vector<int32_t>, int32_t> known;
  std::vector<int32_t> traits;
  for (int32_t line = 0; line < count; ++line) {
    traits.clear();
    describe(line, traits);
    const auto [entry, is_new] = known.try_emplace(traits, static_cast<int32_t>(known.size()));
    if (is_new) lines.firsts.push_back(line);
    lines.classes.push_back(entry->second);
  }
  return lines;
}

/// Gives each marked cell a row. If they are padded, there is room for `most`.
Cells number_cells(const Context& context, const Buffer<uint8_t>& marks, Cells cells,
                   bool is_padded, int64_t most = INT64_MAX) {
  const auto& [down, across] = cells.lines;
  const Stream& stream = context.stream();
  const Runs runs(context, across.size());
  const Range marked = runs.over(cells.batch_size * down.size());
  auto starts = Buffer<int32_t>::zeros(context, marked.size + 1);
  for_range(stream, marked, CountMarks{runs.length}, marks.view(), starts.view());
  exclusive_scan(context, starts);
  const int64_t own =
      is_padded ? std::min(most, marks.size()) : read_element(context, starts.view(), marked.size);

  cells.rows = Buffer<int32_t>(context, (1 + cells.batch_size) * down.size() * across.size());
  const int32_t background = cells.view().background;
  conv::Sites sites{{context, background + own}, {}, 1 + cells.batch_size, is_padded};
  if (is_padded) fill8_async(stream, sites.keys, 0xff);
  Dims numbers;
  for (const auto* part : {&down.classes, &across.classes, &down.firsts, &across.firsts})
    numbers.insert(numbers.end(), part->begin(), part->end());
  const Tensor uploaded = conv::upload_in_launches(context, numbers);
  const auto classes = uploaded.view<const int64_t>();
  const int64_t lines = down.size() + across.size();
  for_range(stream, {background, "find cells"},
            PlaceBackground{std::ssize(down.firsts), std::ssize(across.firsts), across.size()},
            classes.subview(lines, classes.size() - lines), sites.keys.view());
  for_range(stream, runs.over((1 + cells.batch_size) * down.size()),
            NumberCells{runs, down.size(), std::ssize(across.firsts), background}, classes,
            marks.view(), starts.const_view(), cells.rows.view(), sites.keys.view());
  cells.sites = std::make_shared<conv::Sites>(std::move(sites));
  return cells;
}

void mark_down(const Context& context, const Cells& from, const Axis& axis,
               Buffer<uint8_t>& marks) {
  const Runs runs(context, from.lines[1].size());
  for_range(context.stream(), runs.over(from.batch_size * axis.out),
            MarkDown{runs, from.view(), axis}, marks.view());
}

}  // namespace

void check_map(std::string_view op, const Dims& shape, int64_t batch_size) {
  if (std::ranges::min(shape) < 1 || std::ranges::max(shape) > kMaxMapSide)
    fail(op, "a map's sides must be from 1 to {}, got {}", kMaxMapSide, shape);
  if (batch_size >= kMaxMapCells / (shape[0] * shape[1])) {
    fail(op, "maps of {} for {} batch items and the background pass the limit of {} cells", shape,
         batch_size, kMaxMapCells);
  }
}

Cells cells_of(const Context& context, const conv::Sites& sites, const Projection& projection,
               int64_t batch_size) {
  const auto alike = [&](int axis) {
    return Lines{std::vector<int32_t>(projection.grid.size[axis]), {0}};
  };
  Cells cells{batch_size, {alike(projection.down), alike(projection.across)}, {}, {}};
  auto marks =
      Buffer<uint8_t>::zeros(context, batch_size * cells.lines[0].size() * cells.lines[1].size());
  const int64_t grain = context.device() == cpu() ? kMaxRows : 1;  // Threads would race.
  for_range(context.stream(), {sites.size(), "find cells", grain}, MarkSite{projection},
            sites.keys.view(), marks.view());
  return number_cells(context, marks, std::move(cells), sites.is_padded, sites.size());
}

Cells cells_through(const Context& context, const Cells& from, const Window& window) {
  Cells cells{from.batch_size, {}, {}, {}};
  for (size_t i = 0; i < window.size(); ++i) {
    cells.lines[i] = sort_lines(window[i].out, [&](int32_t line, std::vector<int32_t>& traits) {
      for (int64_t tap = 0; tap < window[i].kernel; ++tap) {
        const int32_t source = window[i].source(line, tap);
        traits.push_back(source < 0 ? -1 : from.lines[i].classes[source]);
      }
    });
  }
  const int64_t lines = from.batch_size * window[0].out;
  auto down = Buffer<uint8_t>::zeros(context, lines * window[1].in);
  mark_down(context, from, window[0], down);
  auto marks = Buffer<uint8_t>::zeros(context, lines * window[1].out);
  const Runs runs(context, window[1].out);
  const Buffer<int32_t> sources = sources_of(context, window[1]);
  for_range(context.stream(), runs.over(lines), MarkAcross{runs, window[1]}, sources.view(),
            down.const_view(), marks.view());
  return number_cells(context, marks, std::move(cells), from.sites->is_padded);
}

Cells union_of(const Context& context, std::span<const Cells* const> maps) {
  Cells cells{0, {}, {}, {}};
  for (const Cells* map : maps) cells.batch_size = std::max(cells.batch_size, map->batch_size);
  for (size_t i = 0; i < cells.lines.size(); ++i) {
    cells.lines[i] =
        sort_lines(maps[0]->lines[i].size(), [&](int32_t line, std::vector<int32_t>& traits) {
          for (const Cells* map : maps) traits.push_back(map->lines[i].classes[line]);
        });
  }
  const int64_t height = cells.lines[0].size();
  auto marks = Buffer<uint8_t>::zeros(context, cells.batch_size * height * cells.lines[1].size());
  for (const Cells* map : maps) mark_down(context, *map, {height, height}, marks);
  return number_cells(context, marks, std::move(cells), maps[0]->sites->is_padded);
}

}  // namespace skerry::maps
