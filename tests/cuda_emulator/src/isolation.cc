#include "isolation.h"

#include <algorithm>
#include <cstring>

#include "emulator/execution.h"

namespace skerry::emulator {
namespace {

constexpr size_t kLargestIsolated = size_t{1} << 18;

// Kernels run in the thread that waits for them. Others may be in atomics of their own meanwhile.
thread_local Isolation* current_isolation = nullptr;

}  // namespace

Isolation::Isolation(const std::vector<std::shared_ptr<Allocation>>& allocations) {
  for (const auto& allocation : allocations) {
    if (!allocation->accessible || allocation->bytes > kLargestIsolated) continue;
    std::byte* data = allocation->begin;
    regions_.push_back({data, {data, data + allocation->bytes}});
  }
  current_isolation = this;
}

template <class Use>
void Isolation::for_each_stored(Use use) {
  constexpr size_t kStretch = 256;
  for (Region& region : regions_) {
    const size_t size = region.after_first.size();
    for (size_t first = 0; first < size; first += kStretch) {
      const size_t end = std::min(first + kStretch, size);
      if (std::memcmp(&region.before[first], &region.after_first[first], end - first) == 0)
        continue;
      for (size_t i = first; i < end; ++i) {
        const bool is_atomic = !region.is_atomic.empty() && region.is_atomic[i];
        if (region.before[i] != region.after_first[i] && !is_atomic) use(region, i);
      }
    }
  }
}

Isolation::~Isolation() {
  current_isolation = nullptr;
  for_each_stored([](Region& region, size_t i) {
    if (region.data[i] == region.before[i]) region.data[i] = region.after_first[i];
  });
}

void Isolation::hide_first_half() {
  for (Region& region : regions_) {
    region.after_first.assign(region.data, region.data + region.before.size());
  }
  for_each_stored([](Region& region, size_t i) { region.data[i] = region.before[i]; });
}

void Isolation::note_atomic(const void* address, size_t bytes) {
  for (Region& region : regions_) {
    if (!lies_within(address, bytes, region.data, region.before.size())) continue;
    region.is_atomic.resize(region.before.size());
    const auto first = static_cast<const std::byte*>(address) - region.data;
    std::fill_n(region.is_atomic.begin() + first, bytes, true);
  }
}

void note_atomic(const void* address, size_t bytes) {
  if (current_isolation != nullptr) current_isolation->note_atomic(address, bytes);
}

}  // namespace skerry::emulator
