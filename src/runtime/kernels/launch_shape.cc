// The limits of a launch, and the CPU's walk over a grid.
#include "runtime/kernels/launch_shape.h"

#include <algorithm>
#include <array>
#include <limits>
#include <memory>

#include "base/check.h"
#include "base/math.h"
#include "skerry/runtime/parallel.h"

namespace skerry {
namespace {

using Extents = std::array<int64_t, 3>;

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

/// Far above any GPU's, and small enough for every thread to have.
constexpr int64_t kMaxHostSharedBytes = int64_t{16} << 20;

struct Limits {
  Extents grid{kUnlimited, kUnlimited, kUnlimited};
  Extents block{kUnlimited, kUnlimited, kUnlimited};
  int64_t threads = kUnlimited;
  int64_t shared_bytes = kMaxHostSharedBytes;
};

Limits limits_of(const Device& device) {
  if (device.type() == DeviceType::kCpu) return {};
  const DeviceDescription& gpu = device.description();
  return {gpu.max_grid, gpu.max_block, gpu.max_threads_per_block, gpu.shared_bytes_per_block};
}

Extents extents_of(const Dim3& dim) { return {dim.x, dim.y, dim.z}; }

/// Returns their product.
int64_t check_extents(std::string_view op, const Device& device, std::string_view argument,
                      const Extents& extents, int64_t least, const Extents& most) {
  for (int axis = 0; axis < 3; ++axis) {
    if (extents[axis] < least) {
      fail(op, "{}.{} must be at least {}, got {}", argument, "xyz"[axis], least, extents[axis]);
    }
    if (extents[axis] > most[axis]) {
      fail(op, "{}.{} must be at most {} on {}, got {}", argument, "xyz"[axis], most[axis],
           device.name(), extents[axis]);
    }
  }
  if (std::ranges::count(extents, 0) > 0) return 0;
  const auto product = checked_product(extents);
  if (!product) fail(op, "{} {} is more than 64 bits can count", argument, extents);
  return *product;
}

}  // namespace

LaunchShape launch_shape_for(const Device& device, int64_t count, int64_t threads_per_block) {
  constexpr std::string_view kOp = "launch_shape_for";
  if (count < 0) fail(kOp, "count must not be negative, got {}", count);
  LaunchShape shape{.grid = {}, .block = {threads_per_block}};
  detail::check_launch_shape(kOp, device, shape);
  shape.grid.x = std::min(ceil_div(count, threads_per_block), limits_of(device).grid[0]);
  return shape;
}

namespace detail {

bool check_launch_shape(std::string_view op, const Device& device, const LaunchShape& shape) {
  const Limits limits = limits_of(device);
  const int64_t blocks = check_extents(op, device, "grid", extents_of(shape.grid), 0, limits.grid);
  const Extents block = extents_of(shape.block);
  if (check_extents(op, device, "block", block, 1, limits.block) > limits.threads) {
    fail(op, "block must have at most {} threads on {}, got {}", limits.threads, device.name(),
         block);
  }
  if (shape.shared_bytes < 0 || shape.shared_bytes > limits.shared_bytes) {
    fail(op, "shared_bytes must be from 0 to {} on {}, got {}", limits.shared_bytes, device.name(),
         shape.shared_bytes);
  }
  return blocks > 0;
}

void run_blocks(const LaunchShape& shape, FunctionRef<void(const HostBlock&)> body) {
  struct alignas(kAlignment) Line {
    std::byte bytes[kAlignment];
  };
  constexpr int64_t kPiecesPerWorker = 64;  // Enough to even out blocks of unequal cost.

  const Dim3& grid = shape.grid;
  const int64_t blocks = grid.x * grid.y * grid.z;
  const int workers = static_cast<int>(std::min<int64_t>(blocks, get_num_threads()));
  const int64_t lines = ceil_div(shape.shared_bytes, kAlignment);
  const auto scratch =
      lines > 0 ? std::make_unique_for_overwrite<Line[]>(workers * lines) : nullptr;
  parallel_for(blocks, ceil_div(blocks, workers * kPiecesPerWorker), workers,
               [&](int64_t begin, int64_t end, int worker) {
                 HostBlock block{
                     {}, shape, reinterpret_cast<std::byte*>(scratch.get() + worker * lines)};
                 for (int64_t i = begin; i < end; ++i) {
                   block.index = {i % grid.x, i / grid.x % grid.y, i / grid.x / grid.y};
                   body(block);
                 }
               });
}

}  // namespace detail
}  // namespace skerry
