// Finds the pairs by merging sorted keys, a tile at a time.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "ops/conv/cpu/growing.h"
#include "ops/conv/cpu/search.h"
#include "ops/conv/cpu/tiles.h"
#include "skerry/runtime/parallel.h"

namespace skerry::conv {
namespace {

/// The distinct fine keys, each with its lowest row, and then keys that nothing can reach.
template <class Key>
struct Haystack {
  Haystack(const Context& context, const Sites& sites)
      : keys(context, sites.size() + kSearchSlack), rows(sites.rows.data()), size(sites.size()) {
    const uint64_t* const given = sites.keys.data();
    std::atomic<bool> has_repeats = false;
    parallel_for(size, 16384, [&](int64_t begin, int64_t end) {
      std::copy(given + begin, given + end, keys.data() + begin);
      const Key* own = keys.data();
      int repeats = sites.repeats_at(begin) ? 1 : 0;
      for (int64_t i = begin + 1; i < end; ++i) repeats |= int{own[i] == own[i - 1]};
      if (repeats != 0) has_repeats = true;
    });
    if (has_repeats) {
      lowest_rows = Buffer<int32_t>(context, size);
      size = 0;
      for (int64_t position = 0; position < sites.size(); ++position) {
        if (sites.repeats_at(position)) continue;
        keys.data()[size] = static_cast<Key>(given[position]);
        lowest_rows.data()[size++] = rows[position];
      }
      rows = lowest_rows.data();
    }
    std::fill_n(keys.data() + size, kSearchSlack, std::numeric_limits<Key>::max());
  }

  /// The rows at `first` plus each of `places`.
  void rows_at(int64_t first, const Key* places, int64_t count, int32_t* to) const {
    if (rows == nullptr) {
      std::transform(places, places + count, to,
                     [first](Key at) { return static_cast<int32_t>(first + at); });
    } else {
      std::transform(places, places + count, to, [row = rows + first](Key at) { return row[at]; });
    }
  }

  Buffer<Key> keys;
  const int32_t* rows;  // Null if they are 0, 1, 2 and so on.
  int64_t size;
  Buffer<int32_t> lowest_rows;  // Only if sites repeat.
};

/// Taps that are neighbours along the last axis share a search. They are the first `offsets`.
std::vector<Run> runs_of(const Geometry& geometry, int offsets) {
  const int last = geometry.fine.ndim - 1;
  const int64_t longest = geometry.dilation[last] == 1 ? kLongestRun : 1;
  std::vector<Run> runs;
  if (const int64_t* taps = geometry.taps) {
    for (int offset = 0; offset < offsets; ++offset) {
      if (offset > 0 && runs.back().length < longest && taps[offset] == taps[offset - 1] + 1) {
        ++runs.back().length;
      } else {
        const uint64_t shift = static_cast<uint64_t>(taps[offset]) * geometry.dilation[0];
        runs.push_back({offset, 1, {shift}, shift});
      }
    }
    return runs;
  }
  for (int offset = 0; offset < offsets; offset += runs.back().length) {
    const int64_t taps_left = geometry.kernel[last] - offset % geometry.kernel[last];
    Run run{
        offset, static_cast<int>(std::min({longest, taps_left, int64_t{offsets - offset}})), {}, 0};
    uint64_t key_stride = 1;
    for (int axis = last, rest = offset; axis >= 0; rest /= geometry.kernel[axis--]) {
      run.shift[axis] =
          static_cast<uint64_t>(rest % geometry.kernel[axis]) * geometry.dilation[axis];
      run.key_shift += run.shift[axis] * key_stride;
      key_stride *= geometry.fine.size[axis];
    }
    runs.push_back(run);
  }
  return runs;
}

/// The coordinates come from the keys, which are at hand and in order. The coordinates' own rows
/// are all over another core's cache.
template <class Key>
void place_windows(const Geometry& geometry, const Sites& sites, int64_t first, Repeats repeats,
                   Windows<Key>& windows) {
  using Signed = std::make_signed_t<Key>;
  const int64_t count = windows.count;
  typename Windows<Key>::Column rest;
  std::copy_n(sites.keys.data() + first, count, rest.begin());
  Key key_stride = 1;
  for (int axis = geometry.fine.ndim; axis-- > 0; key_stride *= geometry.fine.size[axis]) {
    const auto size = static_cast<Key>(geometry.coarse.size[axis]);
    const auto stride = static_cast<Key>(geometry.stride[axis]);
    const auto padding = static_cast<Key>(geometry.padding[axis]);
    const double reciprocal = 1 / static_cast<double>(size);
    // Below this the product is too close to the quotient to land on the wrong side of an integer.
    const bool multiplies = sizeof(Key) == 4 || uint64_t{rest[count - 1]} < uint64_t{1} << 48;
    for (int64_t slot = 0; slot < count; ++slot) {
      const Key quotient =
          multiplies
              ? static_cast<Signed>((static_cast<double>(static_cast<Signed>(rest[slot])) + 0.5) *
                                    reciprocal)
              : rest[slot] / size;
      const Key start = (rest[slot] - quotient * size) * stride - padding;
      windows.coords[axis][slot] = start;
      windows.keys[slot] += start * key_stride;
      rest[slot] = quotient;
    }
  }
  for (int64_t slot = 0; slot < count; ++slot) windows.keys[slot] += rest[slot] * key_stride;
  std::fill_n(windows.is_wanted.begin(), count, 1);
  for (int64_t slot = 0; repeats == Repeats::kSkip && sites.rows.size() > 0 && slot < count; ++slot)
    windows.is_wanted[slot] = sites.repeats_at(first + slot) ? 0 : 1;
}

/// A worker's hits, tile after tile.
template <class Key>
struct Hits {
  /// Writes their number at each offset to `counts`.
  void add(const Context& context, const Windows<Key>& windows, const Run& run,
           const Haystack<Key>& haystack, int64_t* counts) {
    constexpr int64_t kRoom = kLongestRun * kTileRows + kSearchSlack;
    counts += run.offset;
    search_run<Key>(windows, run,
                    {haystack.keys.data(), haystack.size, places.room_for(context, kRoom),
                     slots.room_for(context, kRoom), counts});
    places.size = slots.size = std::accumulate(counts, counts + run.length, slots.size);
  }

  GrowingList<Key> places;
  GrowingList<Key> slots;
};

/// Among distinct sites, a submanifold window's site meets another at an offset just when that one
/// meets it at the opposite offset. So only the offsets before the centre are searched.
template <class Key>
class Joiner {
 public:
  Joiner(const Context& context, const Geometry& geometry, const Side& coarse, const Side& fine)
      : context_(context),
        geometry_(geometry),
        coarse_(coarse),
        tiles_{coarse.sites, geometry.volume, {}, {}, {}},
        haystack_(context, *fine.sites),
        mirrors_(geometry.kind == Kind::kSubmanifold && haystack_.lowest_rows.size() == 0),
        searched_(mirrors_ ? geometry.volume / 2 : geometry.volume),
        lists_(get_num_threads()),
        found_(tiles_.count()),
        cuts_(context, mirrors_ ? tiles_.count() * searched_ : 0) {}

  Tiles join(Repeats repeats) {
    const int64_t groups = tiles_.count() * tiles_.offsets;
    tiles_.starts = Buffer<int64_t>::zeros(context_, groups + 1);
    int64_t* starts = tiles_.starts.data();
    const std::vector<Run> runs = runs_of(geometry_, searched_);
    parallel_for(tiles_.count(), 1, static_cast<int>(lists_.size()),
                 [&](int64_t tile, int64_t, int worker) { search(tile, runs, repeats, worker); });
    if (mirrors_) count_mirrored();
    std::exclusive_scan(starts, starts + groups + 1, starts, int64_t{0});
    tiles_.sources = Buffer<int32_t>(context_, starts[groups]);
    tiles_.slots = Buffer<uint16_t>(context_, starts[groups]);
    parallel_for(tiles_.count(), 1, [&](int64_t tile, int64_t) { fill(tile); });
    return std::move(tiles_);
  }

 private:
  /// Where a tile's hits are.
  struct Found {
    int worker;
    int64_t begin;
  };

  /// The first hit of some offset whose place is in a given tile.
  struct Cut {
    int64_t tile;
    int64_t hit;  // Among those of that tile and offset.
  };

  void search(int64_t tile, const std::vector<Run>& runs, Repeats repeats, int worker) {
    found_[tile] = {worker, lists_[worker].slots.size};
    Windows<Key> windows{};
    windows.fine = geometry_.fine;
    windows.count = tiles_.rows_in(tile);
    place_windows(geometry_, *coarse_.sites, tile * kTileRows, repeats, windows);
    for (const Run& run : runs)
      lists_[worker].add(context_, windows, run, haystack_,
                         tiles_.starts.data() + tile * tiles_.offsets);
  }

  /// An offset's places ascend from tile to tile, so those in any one tile are a run of its hits.
  void count_mirrored() {
    const int64_t offsets = tiles_.offsets;
    int64_t* counts = tiles_.starts.data();
    std::vector<int64_t> passed(tiles_.count());
    for (int64_t offset = 0; offset < searched_; ++offset) {
      for (int64_t tile = 0; tile < tiles_.count(); ++tile) {
        const Key* const first =
            lists_[found_[tile].worker].places.data() + found_[tile].begin + passed[tile];
        const Key* const last = first + counts[tile * offsets + offset];
        passed[tile] += last - first;
        for (const Key* place = first; place != last;) {
          const int64_t other = static_cast<int64_t>(*place) / kTileRows;
          const Key* const next = first_not_below(place, last, (other + 1) * kTileRows);
          int64_t& count = counts[other * offsets + offsets - 1 - offset];
          if (count == 0) cuts_.data()[other * searched_ + offset] = {tile, place - first};
          count += next - std::exchange(place, next);
        }
      }
    }
    for (int64_t tile = 0; tile < tiles_.count(); ++tile)
      counts[tile * offsets + searched_] = tiles_.rows_in(tile);
  }

  /// `std::lower_bound`, without a branch to mispredict.
  static const Key* first_not_below(const Key* first, const Key* last, uint64_t value) {
    if (last[-1] < value) return last;
    for (int64_t span = last - first; span > 1; span -= span / 2)
      first += first[span / 2 - 1] < value ? span / 2 : 0;
    return first;
  }

  void fill(int64_t tile) {
    const int64_t* own = tiles_.starts_of(tile);
    int32_t* const sources = tiles_.sources.data();
    uint16_t* const slots = tiles_.slots.data();
    const Hits<Key>& hits = lists_[found_[tile].worker];
    const int64_t count = own[searched_] - own[0];
    haystack_.rows_at(0, hits.places.data() + found_[tile].begin, count, sources + own[0]);
    std::copy_n(hits.slots.data() + found_[tile].begin, count, slots + own[0]);
    if (geometry_.kind != Kind::kSubmanifold) return;
    const int64_t centre = own[tiles_.offsets / 2];
    std::iota(slots + centre, slots + centre + tiles_.rows_in(tile), 0);
    if (const int32_t* rows = coarse_.sites->rows.data()) {
      std::copy_n(rows + tile * kTileRows, tiles_.rows_in(tile), sources + centre);
    } else {
      std::iota(sources + centre, sources + centre + tiles_.rows_in(tile),
                static_cast<int32_t>(tile * kTileRows));
    }
    for (int64_t offset = 0; mirrors_ && offset < searched_; ++offset) fill_mirrored(tile, offset);
  }

  void fill_mirrored(int64_t tile, int64_t offset) {
    const int64_t* own = tiles_.starts_of(tile) + (tiles_.offsets - 1 - offset);
    if (own[0] == own[1]) return;
    Cut cut = cuts_.data()[tile * searched_ + offset];
    for (int64_t pair = own[0]; pair < own[1]; cut = {cut.tile + 1, 0}) {
      const int64_t* other = tiles_.starts_of(cut.tile);
      const Hits<Key>& hits = lists_[found_[cut.tile].worker];
      const int64_t first = found_[cut.tile].begin + (other[offset] - other[0]) + cut.hit;
      const int64_t count = std::min(other[offset + 1] - other[offset] - cut.hit, own[1] - pair);
      haystack_.rows_at(cut.tile * kTileRows, hits.slots.data() + first, count,
                        tiles_.sources.data() + pair);
      std::transform(hits.places.data() + first, hits.places.data() + first + count,
                     tiles_.slots.data() + pair, [](Key place) { return place % Key{kTileRows}; });
      pair += count;
    }
  }

  const Context& context_;
  const Geometry& geometry_;
  const Side& coarse_;
  Tiles tiles_;
  const Haystack<Key> haystack_;
  const bool mirrors_;
  const int searched_;
  std::vector<Hits<Key>> lists_;
  std::vector<Found> found_;
  Buffer<Cut> cuts_;
};

/// Whether every key fits, and no window reaches so far out of the grid that it would wrap back in.
bool fits_32_bits(const Geometry& geometry, int64_t batches) {
  double largest = static_cast<double>(batches) *
                   static_cast<double>(std::max(geometry.fine.volume, geometry.coarse.volume));
  for (int axis = 0; axis < geometry.fine.ndim; ++axis) {
    const auto span = [&](const int64_t* steps, int64_t count) {
      return std::abs(static_cast<double>(steps[axis])) * static_cast<double>(count);
    };
    largest = std::max(largest, span(geometry.stride, geometry.coarse.size[axis]) +
                                    span(geometry.padding, 1) +
                                    span(geometry.dilation, geometry.kernel[axis]));
  }
  return largest < INT32_MAX;
}

}  // namespace

Tiles join(const Context& context, const Geometry& geometry, const Side& coarse, const Side& fine,
           Repeats repeats) {
  const std::span taps(geometry.taps, geometry.taps != nullptr ? geometry.volume : 0);
  if (!std::ranges::is_sorted(taps)) {
    // In ascending order, neighbours share a search.
    std::vector<int64_t> sorted(taps.begin(), taps.end());
    std::ranges::sort(sorted);
    std::vector<int> places;
    for (const int64_t tap : taps)
      places.push_back(static_cast<int>(std::ranges::lower_bound(sorted, tap) - sorted.begin()));
    Geometry ascending = geometry;
    ascending.taps = sorted.data();
    return reorder_offsets(context, join(context, ascending, coarse, fine, repeats), places);
  }
  // A vector holds twice as many narrow keys.
  const bool is_narrow =
      fits_32_bits(geometry, std::max(coarse.sites->batches, fine.sites->batches));
  return is_narrow ? Joiner<uint32_t>(context, geometry, coarse, fine).join(repeats)
                   : Joiner<uint64_t>(context, geometry, coarse, fine).join(repeats);
}

}  // namespace skerry::conv
