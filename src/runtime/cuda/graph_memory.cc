#include "runtime/cuda/graph_memory.h"

#include <utility>

namespace skerry::detail {

void* GraphMemory::reuse(const Capture& capture, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [](const auto& entry) { return entry.second.block.expired(); });
  Entry* best = nullptr;
  for (auto& [data, entry] : entries_) {
    const bool serves = entry.lent == nullptr && entry.capture == capture.id &&
                        entry.stream == capture.stream && entry.bytes >= bytes &&
                        entry.bytes / 2 <= bytes;
    if (serves && (best == nullptr || entry.bytes < best->bytes)) best = &entry;
  }
  if (best == nullptr) return nullptr;
  best->lent = best->block.lock();
  return best->lent.get();
}

void GraphMemory::add(const Capture& capture, Block block, int64_t bytes) {
  capture.retain(block);
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[block.get()];
  entry = {block, std::move(block), bytes, capture.id, capture.stream};
}

GraphMemory::Block GraphMemory::release(void* data) {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(data);
  return entry == entries_.end() ? nullptr : std::move(entry->second.lent);
}

}  // namespace skerry::detail
