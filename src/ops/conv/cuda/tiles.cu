// From pairs by offset to tiles of rows that use nearly the same offsets. The atomics here take a
// union or a maximum, so the result does not depend on the order of the threads.
#include <algorithm>

#include "base/math.h"
#include "ops/conv/cuda/counts.h"
#include "ops/conv/cuda/plan.h"
#include "ops/cuda/launch.cuh"
#include "ops/cuda/search.cuh"
#include "ops/primitives.h"

namespace skerry::conv {
namespace {

/// Larger kernels give each bit of a mask to several neighbouring offsets.
constexpr int kMostMaskBits = 64;

struct PairView {
  __device__ int offset_of(int64_t pair) const {
    return first_where(0, offsets, [&](int offset) { return starts[offset + 1] > pair; });
  }

  /// How many earlier pairs of the offset have this one's target. They lie just before it.
  __device__ int32_t rank_of(int64_t pair, int offset) const {
    const auto has_target = [&](int64_t other) { return targets[other] == targets[pair]; };
    if (pair == starts[offset] || !has_target(pair - 1)) return 0;
    return static_cast<int32_t>(pair - first_where(starts[offset], pair, has_target));
  }

  const int64_t* starts;
  const int32_t* sources;
  const int32_t* targets;
  int offsets;
};

/// The lists of padded sites are longer than their pairs.
template <class Body>
struct OnPairs {
  __device__ void operator()(int64_t pair) const {
    if (pair < body.pairs.starts[body.pairs.offsets]) body(pair);
  }

  Body body;
};

template <class Body>
void for_each_pair(const Context& context, int64_t most, Body body) {
  for_each_index(context, kPlanOp, most, OnPairs<Body>{body});
}

/// The rarest offset gets the highest bit, so that the few rows which use it share their bands.
struct RankBit {
  __device__ int64_t pairs_of(int bit) const {
    const auto first_offset = [&](int own) { return (own * pairs.offsets + bits - 1) / bits; };
    return pairs.starts[first_offset(bit + 1)] - pairs.starts[first_offset(bit)];
  }

  __device__ void operator()(int64_t bit) const {
    const int64_t own = pairs_of(static_cast<int>(bit));
    int32_t rank = 0;
    for (int other = 0; other < bits; ++other) {
      const int64_t count = pairs_of(other);
      rank += count > own || (count == own && other < bit) ? 1 : 0;
    }
    ranks[bit] = rank;
  }

  PairView pairs;
  int bits;
  int32_t* ranks;
};

struct MarkOffset {
  __device__ void operator()(int64_t pair) const {
    const unsigned long long mark = 1ULL << ranks[pairs.offset_of(pair) * bits / pairs.offsets];
    atomicOr(&masks[pairs.targets[pair]], mark);
  }

  PairView pairs;
  int bits;
  const int32_t* ranks;
  unsigned long long* masks;
};

/// Rows enter the sort in the order of their sites, so that those with one mask stay neighbours
/// and share sources. Masks are ordered as a Gray code, in which neighbours differ in few bits. The
/// complement puts the busiest tiles first, which shortens the last wave.
struct KeyByMask {
  __device__ void operator()(int64_t position) const {
    const int32_t row = site_rows != nullptr ? site_rows[position] : static_cast<int32_t>(position);
    uint64_t place = masks[row];
    for (int shift = 1; shift < kMostMaskBits; shift *= 2) place ^= place >> shift;
    keys[position] = ~place & (UINT64_MAX >> (kMostMaskBits - bits));
    rows[position] = row;
  }

  const int32_t* site_rows;
  const unsigned long long* masks;
  int bits;
  uint64_t* keys;
  int32_t* rows;
};

struct Invert {
  __device__ void operator()(int64_t slot) const { slots[rows[slot]] = static_cast<int32_t>(slot); }

  const int32_t* rows;
  int32_t* slots;
};

/// Where pairs go. `places` is [tiles, offsets]: numbers of steps, and after the scan the first.
struct Placement {
  __device__ int32_t slot_of(int64_t pair) const { return slots[pairs.targets[pair]]; }

  __device__ int32_t* place(int32_t slot, int offset) const {
    return &places[slot / kSlotsPerTile * pairs.offsets + offset];
  }

  PairView pairs;
  const int32_t* slots;
  int32_t* places;
};

struct CountSteps : Placement {
  __device__ void operator()(int64_t pair) const {
    const int offset = pairs.offset_of(pair);
    atomicMax(place(slot_of(pair), offset), pairs.rank_of(pair, offset) + 1);
  }
};

struct FillSteps : Placement {
  __device__ void operator()(int64_t pair) const {
    const int offset = pairs.offset_of(pair);
    const int32_t slot = slot_of(pair);
    const int64_t step = *place(slot, offset) + pairs.rank_of(pair, offset);
    sources[step * kSlotsPerTile + slot % kSlotsPerTile] = pairs.sources[pair];
    atomicOr(&steps[step].bits, Step::of(offset, slot % kSlotsPerTile / kSlotsPerBand).bits);
  }

  Step* steps;
  int32_t* sources;
};

struct CopyFirstStep {
  __device__ void operator()(int64_t tile) const { first_steps[tile] = places[tile * offsets]; }

  const int32_t* places;
  int offsets;
  int32_t* first_steps;
};

Buffer<int32_t> sort_by_mask(const Context& context, const Sites& sites, const PairView& pairs,
                             int64_t pair_count) {
  const int bits = std::min(pairs.offsets, kMostMaskBits);
  auto masks = Buffer<unsigned long long>::zeros(context, sites.size());
  Buffer<int32_t> ranks(context, bits);
  for_each_index(context, kPlanOp, bits, RankBit{pairs, bits, ranks.data()});
  for_each_pair(context, pair_count, MarkOffset{pairs, bits, ranks.data(), masks.data()});
  Buffer<uint64_t> keys(context, sites.size());
  Buffer<int32_t> rows(context, sites.size());
  for_each_index(context, kPlanOp, sites.size(),
                 KeyByMask{sites.rows.data(), masks.data(), bits, keys.data(), rows.data()});
  sort_by_key(context, keys, rows, bits);
  return rows;
}

}  // namespace

MaskTiles tile_pairs(const Context& context, const Layer& layer, const Pairs& pairs,
                     Direction direction) {
  const bool is_forward = direction == Direction::kForward;
  const Sites& sites = *(is_forward ? layer.out : layer.in).sites;
  const PairView view{
      pairs.starts.data<int64_t>(), (is_forward ? pairs.in_rows : pairs.out_rows).data<int32_t>(),
      (is_forward ? pairs.out_rows : pairs.in_rows).data<int32_t>(), layer.geometry.volume};
  const int64_t pair_count = pairs.in_rows.size();
  const int64_t tile_count = ceil_div(sites.size(), kSlotsPerTile);
  Buffer<int32_t> places = new_counts(context, kPlanOp, tile_count * view.offsets);

  MaskTiles tiles;
  tiles.targets = sort_by_mask(context, sites, view, pair_count);
  Buffer<int32_t> slots(context, sites.size());
  for_each_index(context, kPlanOp, sites.size(), Invert{tiles.targets.data(), slots.data()});
  const Placement placement{view, slots.data(), places.data()};
  for_each_pair(context, pair_count, CountSteps{placement});
  // Going forward, a target has at most one source at an offset.
  const int64_t step_count =
      scan_counts(context, kPlanOp, places, is_forward ? tile_count * view.offsets : pair_count,
                  sites.is_padded);

  tiles.first_steps = Buffer<int32_t>(context, tile_count + 1);
  for_each_index(context, kPlanOp, tile_count + 1,
                 CopyFirstStep{places.data(), view.offsets, tiles.first_steps.data()});
  tiles.steps = Buffer<Step>::zeros(context, step_count);
  tiles.sources = Buffer<int32_t>(context, step_count * kSlotsPerTile);
  fill8_async(context.stream(), tiles.sources, 0xff);
  for_each_pair(context, pair_count,
                FillSteps{placement, tiles.steps.data(), tiles.sources.data()});
  return tiles;
}

}  // namespace skerry::conv
