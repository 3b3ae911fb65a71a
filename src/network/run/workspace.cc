#include "network/run/workspace.h"

#include <algorithm>

#include "base/math.h"

namespace skerry::nn {
namespace {

constexpr int64_t kLeastChunkBytes = int64_t{2} << 20;

/// How threads share the work varies a little from run to run, and so do the lists that they make.
constexpr int64_t kRunsToKeep = 4;

}  // namespace

Workspace::~Workspace() { release_unused_since(INT64_MAX); }

void* Workspace::take_from(Chunk& chunk, int64_t bytes) const {
  int64_t start = 0;
  for (const auto& [next, end] : chunk.taken) {
    if (next - start >= bytes) break;
    start = end;
  }
  if (chunk.bytes - start < bytes) return nullptr;
  chunk.taken[start] = start + round_up(bytes, kAlignment);
  chunk.last_run = run_;
  return chunk.data + start;
}

void* Workspace::allocate(int64_t bytes, const Stream& stream) {
  const std::lock_guard lock(mutex_);
  for (Chunk& chunk : chunks_) {
    if (void* const data = take_from(chunk, bytes)) return data;
  }
  if (bytes > kLeastChunkBytes) release_unused_since(run_);  // The input has outgrown them.
  // With room for the next scan, which may be a little larger.
  const int64_t size =
      bytes > INT64_MAX / 2 ? bytes : round_up(bytes + bytes / 16, kLeastChunkBytes);
  chunks_.reserve(chunks_.size() + 1);
  chunks_.push_back({static_cast<std::byte*>(device_.pool().allocate(size, stream)), size, 0, {}});
  return take_from(chunks_.back(), bytes);
}

void Workspace::deallocate(void* data, int64_t /*bytes*/, const Stream& /*stream*/) noexcept {
  const std::lock_guard lock(mutex_);
  for (Chunk& chunk : chunks_) {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(chunk.data);
    if (offset < static_cast<uintptr_t>(chunk.bytes))
      chunk.taken.erase(static_cast<int64_t>(offset));
  }
}

void Workspace::end_run() {
  const std::lock_guard lock(mutex_);
  release_unused_since(++run_ - kRunsToKeep);
}

void Workspace::release_unused_since(int64_t run) {
  std::erase_if(chunks_, [&](const Chunk& chunk) {
    if (chunk.last_run >= run || !chunk.taken.empty()) return false;
    device_.pool().deallocate(chunk.data, chunk.bytes, device_.default_stream());
    return true;
  });
}

Workspaces::~Workspaces() {
  for (const auto& place : idle_) delete place.load();
}

Workspaces::Lease::Lease(Workspaces& all, const Context& caller) : all_(all), context_(caller) {
  Device& device = caller.device();
  if (caller.stream() != device.default_stream() || &caller.allocator() != &device.pool()) return;
  for (auto& place : all.idle_) {
    if (held_ == nullptr) held_.reset(place.exchange(nullptr));
  }
  if (held_ == nullptr) held_ = std::make_unique<Held>(std::make_shared<Workspace>(device));
  context_ = Context(caller.stream(), *held_);
}

Workspaces::Lease::~Lease() {
  if (held_ == nullptr) return;
  (*held_)->end_run();
  Held* const held = held_.release();
  for (auto& place : all_.idle_) {
    if (Held* none = nullptr; place.compare_exchange_strong(none, held)) return;
  }
  delete held;
}

}  // namespace skerry::nn
