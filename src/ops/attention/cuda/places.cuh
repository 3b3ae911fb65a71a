// A lane's places in one step of the tile engine, which meets `kSpan` neighbours of a tile.
//
// Whatever is per entry moves in a loop over the fragments, through a column of shared memory that
// the lane has to itself. Unrolled over registers, that code would outweigh the rest of the kernel.
#pragma once

#include <cstdint>

#include "ops/attention/cuda/cursor.cuh"
#include "ops/attention/cuda/fragments.cuh"
#include "ops/attention/cuda/jobs.cuh"

namespace skerry::attention::gpu {

/// A block of lines in one slice.
struct TileSeat {
  Slice slice;
  int32_t first_line;
};

template <Lines kLines, int kSpan>
class Places {
 public:
  using Values = Fragments<kSpan>;
  static constexpr int kSharedBytes = sizeof(Values) * kTileThreads;

  /// `shared` is used only if `route.needs_entries`.
  __device__ __forceinline__ Places(const Attention& in, const Route& route, const TileSeat& seat,
                                    const TileShape& shape, int32_t first_neighbour, float* shared)
      : in_(in),
        route_(route),
        seat_(seat),
        shape_(shape),
        first_neighbour_(first_neighbour),
        shared_(shared + threadIdx.x) {
    const int offset = first_neighbour % kTile;
    present_ = fold(places_of<kLines>(shape, own_line(0)) >> offset,
                    places_of<kLines>(shape, own_line(1)) >> offset);
    live_ = in.key_mask ? present_ & kept_keys() : present_;
    if (in.attn_mask || in.bias || in.dropout.is_on()) read_entries();
  }

  /// Whether the warp can skip this step. A removed entry may still have a result to write.
  __device__ bool are_idle() const {
    return __all_sync(kWholeWarp, (route_.needs_entries ? present_ : live_) == 0 ? 1 : 0) != 0;
  }

  /// From q·k to scores.
  __device__ __forceinline__ void scale_and_bias(Values& values) const {
    const auto scale = static_cast<float>(in_.scale);
    if (!in_.bias) return values.scale(scale, scale);
    values.for_each(
        [&](int j, int i) { values.at[j][i] = fma(scale, values.at[j][i], slot(j, i)); });
  }

  // These select and do not multiply, so that a NaN goes too.

  __device__ __forceinline__ void fill_removed(Values& values, float with) const {
    fill_outside(live_, values, with);
  }

  __device__ __forceinline__ void zero_dropped(Values& values) const {
    fill_outside(undropped_, values, 0);
  }

  __device__ __forceinline__ void store(const PerEntry& to, const Values& values) const {
    values.for_each([&](int j, int i) { slot(j, i) = values.at[j][i]; });
    for_each_batch(present_, [&](int j, const Batch& batch) {
      batch.store(to, seat_.slice, each([&](int i) { return slot(j, i); }));
    });
  }

 private:
  /// A set of places has four bits for fragment j, from this one on.
  __device__ static constexpr int first_bit(int j) { return j % 4 * 8 + j / 4 * 4; }

  static constexpr unsigned kAll = kSpan == 64 ? ~0U : kSpan == 32 ? 0x0F0F0F0FU : 0x0F0FU;

  /// From a bit for each neighbour of the lane's two lines, to a set of places.
  __device__ __forceinline__ static unsigned fold(uint64_t upper, uint64_t lower) {
    constexpr uint64_t kPairs = 0x0303030303030303;
    const uint64_t own = (upper >> own_column(0) & kPairs) | (lower >> own_column(0) & kPairs) << 2;
    return static_cast<unsigned>(own | own >> 28) & kAll;
  }

  __device__ float& slot(int j, int i) const { return shared_[(4 * j + i) * kTileThreads]; }

  __device__ __forceinline__ unsigned kept_keys() const {
    const auto keeps = [&](int32_t key, int64_t keys) {
      const Slice slice = seat_.slice.afresh();
      return key < keys && in_.key_mask.keeps(slice.batch, 0, 0, key);
    };
    if constexpr (kLines == Lines::kRows) {
      uint64_t keys = 0;
#pragma unroll
      for (int first = 0; first < kSpan; first += kWarpSize) {
        const bool own = keeps(first_neighbour_ + first + lane(), route_.layout.others);
        keys |= uint64_t{__ballot_sync(kWholeWarp, own ? 1 : 0)} << first;
      }
      return fold(keys, keys);
    } else {
      const auto all_or_none = [&](int half) {
        return keeps(seat_.first_line + own_line(half), route_.layout.lines) ? ~uint64_t{0} : 0;
      };
      return fold(all_or_none(0), all_or_none(1));
    }
  }

  template <class Use>
  __device__ __forceinline__ void for_each_batch(unsigned places, Use use) const {
#pragma unroll 1
    for (int j = 0; j < Values::kCount; ++j) {
      const auto lines = each([&](int i) { return seat_.first_line + own_line(i / 2); });
      const auto neighbours = each([&](int i) { return first_neighbour_ + own_column(j) + i % 2; });
      Batch batch{.present = places >> first_bit(j) & 0xF,
                  .rows = kLines == Lines::kRows ? lines : neighbours,
                  .columns = kLines == Lines::kRows ? neighbours : lines,
                  .entries = {}};
      if (route_.needs_entries) {
        batch.number(route_.layout, seat_.slice.afresh().member(route_.slices), shape_);
      }
      use(j, batch);
    }
  }

  __device__ __forceinline__ void read_entries() {
    unsigned live = 0;
    unsigned undropped = 0;
    for_each_batch(live_, [&](int j, const Batch& batch) {
      Each<float> bias;
      live |= batch.find_live(in_, seat_.slice, bias) << first_bit(j);
      undropped |= batch.find_undropped(in_, seat_.slice) << first_bit(j);
      if (!in_.bias) return;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) slot(j, i) = bias[i];
    });
    live_ = live;
    if (in_.dropout.is_on()) undropped_ = undropped;
  }

  __device__ __forceinline__ static void fill_outside(unsigned places, Values& values, float with) {
    if (places == kAll) return;
    values.for_each([&](int j, int i) {
      if (!has_bit(places, first_bit(j) + i)) values.at[j][i] = with;
    });
  }

  const Attention& in_;
  const Route& route_;
  const TileSeat& seat_;
  const TileShape& shape_;
  int32_t first_neighbour_;
  float* shared_;
  unsigned present_;
  unsigned live_;
  unsigned undropped_ = kAll;
};

}  // namespace skerry::attention::gpu
