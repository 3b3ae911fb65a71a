// Feeds the tiles of an elementwise job to its loop.
#include <algorithm>
#include <array>

#include "ops/iterator/cpu/stage.h"
#include "ops/iterator/map.h"
#include "simd/targets.h"
#include "skerry/runtime/parallel.h"

namespace skerry {

bool detail::uses_avx2() { return current_simd_target() <= SimdTarget::kAvx2; }

namespace dense {
namespace {

using detail::kMaxOperands;
using Stages = std::array<Stage, kMaxOperands>;

/// A shorter line would spend its time in the call and the loop's tail, so such lines are joined.
constexpr int64_t kShortLine = 64;

constexpr int64_t kCostlyTask = 1024;
constexpr int64_t kCachedBytes = int64_t{4} << 20;

void run_tile(const detail::WalkTile& tile, Stages& stages, int operands,
              const detail::MapKernel& kernel) {
  const TileSize size = tile.size;
  const bool joined = size.width < kShortLine;
  const bool writes_in_place = stages[0].is_ready(tile.patches[0], size, joined);
  Patch patches[kMaxOperands];
  patches[0] = writes_in_place ? tile.patches[0] : stages[0].buffer(size);
  for (int k = 1; k < operands; ++k) patches[k] = stages[k].load(tile.patches[k], size, joined);

  const TileSize calls = joined ? TileSize{size.width * size.height, 1} : size;
  for (int64_t line = 0; line < calls.height; ++line) {
    std::byte* lines[kMaxOperands];
    for (int k = 0; k < operands; ++k) {
      detail::prefetch_later_line(patches[k], calls, line);
      lines[k] = patches[k].data + line * patches[k].pitch;
    }
    kernel.loop(kernel.function.get(), lines, calls.width);
  }
  if (!writes_in_place) stages[0].store(tile.patches[0], size);
}

/// The loop that takes the lines of `walk` where they lie, if the kernel has one.
detail::MapKernel::DirectLoop* direct_loop(const detail::Walk& walk,
                                           const detail::MapKernel& kernel) {
  const int64_t* steps = walk.axes[0].strides;
  if (walk.crossed || steps[0] != itemsize(kernel.dtypes[0])) return nullptr;
  if (steps[1] == 0 && steps[2] == 0) return nullptr;  // One number is staged only once.
  const bool is_uniform = (steps[1] == itemsize(kernel.dtypes[1]) && steps[2] == 0) ||
                          (steps[2] == itemsize(kernel.dtypes[2]) && steps[1] == 0);
  return is_uniform ? kernel.uniform_loop : kernel.strided_loop;
}

detail::MapKernel::Loop* outer_loop(const detail::Walk& walk, const detail::MapKernel& kernel) {
  if (kernel.outer_loops[0] == nullptr || walk.crossed) return nullptr;
  const int64_t* steps = walk.axes[0].strides;
  const int uniform = steps[2] == 0 ? 2 : 3;
  for (int k = 0; k < 4; ++k) {
    if (steps[k] != (k == uniform ? 0 : itemsize(kernel.dtypes[k]))) return nullptr;
  }
  return kernel.outer_loops[uniform - 2];
}

/// Calls `loop(operands, steps, count)` for each line.
template <class Loop>
void map_directly(const detail::Walk& walk, Loop loop, int64_t task) {
  const detail::WalkTiles tiles(walk, 0, task);
  parallel_for(tiles.count(), tiles.grain(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const detail::WalkTile tile = tiles[i];
      for (int64_t line = 0; line < tile.size.height; ++line) {
        std::byte* lines[kMaxOperands];
        for (int k = 0; k < kMaxOperands; ++k)
          lines[k] = tile.patches[k].data + line * tile.patches[k].pitch;
        loop(lines, walk.axes[0].strides, tile.size.width);
      }
    }
  });
}

}  // namespace

void map_on_cpu(detail::MapJob& job, const std::array<DType, kMaxOperands>& stored, int operands,
                const detail::MapKernel& kernel) {
  const detail::WalkAxis& line = job.walk.axes[0];
  int64_t widest = 1;
  bool is_readable = line.extent >= kShortLine;
  bool is_packed = true;
  for (int k = 0; k < operands; ++k) {
    if (job.walk.data[k] == nullptr) job.walk.data[k] = job.numbers[k];
    const int64_t element = itemsize(stored[k]);
    widest = std::max({widest, element, itemsize(kernel.dtypes[k])});
    is_readable = is_readable && stored[k] == kernel.dtypes[k] &&
                  reinterpret_cast<uintptr_t>(job.walk.data[k]) % element == 0;
    is_packed = is_packed && line.strides[k] == element;
  }
  const int64_t total = job.walk.count(0, job.walk.rank);
  const int64_t task = kernel.is_costly ? kCostlyTask : detail::task_elements(total, widest);
  if (is_readable && !is_packed) {
    if (auto* loop = direct_loop(job.walk, kernel)) return map_directly(job.walk, loop, task);
    if (auto* outer = outer_loop(job.walk, kernel)) {
      const auto loop = [&](std::byte* const* lines, const int64_t* /*steps*/, int64_t count) {
        outer(kernel.function.get(), lines, count);
      };
      return map_directly(job.walk, loop, task);
    }
  }
  const bool is_staged = !is_readable || !is_packed;
  const detail::WalkTiles tiles(job.walk, is_staged ? widest : 0, task);
  // A large output comes from memory while the inputs are staged, and not after them.
  const bool fetches_output =
      is_staged && line.strides[0] == itemsize(stored[0]) && total > kCachedBytes / line.strides[0];
  parallel_for(tiles.count(), tiles.grain(), [&](int64_t begin, int64_t end) {
    Stages stages;
    for (int k = 0; k < operands; ++k) stages[k].set_dtypes(stored[k], kernel.dtypes[k]);
    for (int64_t i = begin; i < end; ++i) {
      const detail::WalkTile tile = tiles[i];
      if (fetches_output && tile.size.height == 1)
        detail::prefetch(tile.patches[0].data, 0, tile.size.width * line.strides[0]);
      run_tile(tile, stages, operands, kernel);
    }
  });
}

}  // namespace dense
}  // namespace skerry
