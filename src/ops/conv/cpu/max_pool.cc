// Max pooling on the CPU. It is bound by memory, so the compiler's own vectors are enough.
#include <algorithm>
#include <array>

#include "base/math.h"
#include "base/real.h"
#include "ops/conv/cpu/plan.h"
#include "ops/conv/kernels.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

namespace skerry::conv {
namespace {

/// Channels at a time, so that a tile's running values fit on the stack.
constexpr int64_t kChannels = 16;

/// A tile's values for a few channels.
template <class Value>
using Scratch = std::array<std::array<Value, kChannels>, kTileRows>;

/// Queues `body(tile, first channel, channel count)` for all tiles and channels.
template <class Body>
void for_each_block(const Context& context, const Tiles& tiles, int64_t channels, Body body) {
  const int64_t blocks = ceil_div(channels, kChannels);
  detail::enqueue(context.stream(), [=, tasks = tiles.count() * blocks] {
    parallel_for(tasks, 1, [&](int64_t task, int64_t) {
      const int64_t first = task % blocks * kChannels;
      body(task / blocks, first, std::min(kChannels, channels - first));
    });
  });
}

/// Calls `visit(slot, source row)` for the pairs of a tile, in the order of the offsets.
template <class Visit>
void for_each_pair(const Tiles& tiles, int64_t tile, Visit visit) {
  const int64_t* starts = tiles.starts_of(tile);
  for (int64_t pair = starts[0]; pair < starts[tiles.offsets]; ++pair) {
    visit(tiles.slots.data()[pair], tiles.sources.data()[pair]);
  }
}

template <class T, class Value>
void write_rows(const Tiles& tiles, int64_t tile, const Scratch<Value>& values, int64_t count,
                T* to, int64_t stride) {
  for (int64_t slot = 0; slot < tiles.rows_in(tile); ++slot) {
    T* row = to + tiles.target_row(tile, slot) * stride;
    for (int64_t i = 0; i < count; ++i) row[i] = T(values[slot][i]);
  }
}

}  // namespace

void max_pool(OnCpu /*on*/, const Context& context, const Plan& plan, const Tensor& features,
              const Tensor& out, const Tensor& winners) {
  const Tiles& tiles = CpuPlan::of(plan).tiles(context, Direction::kForward);
  const int64_t channels = out.shape()[1];
  visit_real(out.dtype(), [&]<class T>() {
    const auto pool = [&tiles, channels, from = features.data<T>(), to = out.mutable_data<T>(),
                       to_rows = winners.mutable_data<int32_t>()](int64_t tile, int64_t first,
                                                                  int64_t count) {
      Scratch<SumType<T>> best{};
      Scratch<int32_t> best_rows;
      for (auto& rows : best_rows) rows.fill(-1);
      for_each_pair(tiles, tile, [&](int64_t slot, int32_t row) {
        for (int64_t i = 0; i < count; ++i) {
          const SumType<T> value = from[row * channels + first + i];
          const bool wins = wins_pool(value, row, best[slot][i], best_rows[slot][i]);
          best[slot][i] = wins ? value : best[slot][i];
          best_rows[slot][i] = wins ? row : best_rows[slot][i];
        }
      });
      write_rows(tiles, tile, best, count, to + first, channels);
      write_rows(tiles, tile, best_rows, count, to_rows + first, channels);
    };
    for_each_block(context, tiles, channels, pool);
  });
}

void route_to_winners(OnCpu /*on*/, const Context& context, const Plan& plan,
                      const Tensor& grad_output, const Tensor& winners, const Tensor& out) {
  const Tiles& tiles = CpuPlan::of(plan).tiles(context, Direction::kBackward);
  const int64_t channels = out.shape()[1];
  visit_real(out.dtype(), [&]<class T>() {
    const auto route = [&tiles, channels, from = grad_output.data<T>(), to = out.mutable_data<T>(),
                        best_rows = winners.data<int32_t>()](int64_t tile, int64_t first,
                                                             int64_t count) {
      Scratch<SumType<T>> sums{};
      for_each_pair(tiles, tile, [&](int64_t slot, int32_t source) {
        const int32_t row = tiles.target_row(tile, slot);
        for (int64_t i = 0; i < count; ++i) {
          const SumType<T> grad = from[source * channels + first + i];
          sums[slot][i] += best_rows[source * channels + first + i] == row ? grad : 0;
        }
      });
      write_rows(tiles, tile, sums, count, to + first, channels);
    };
    for_each_block(context, tiles, channels, route);
  });
}

}  // namespace skerry::conv
