// Live allocations, with the stacks that made them.
#include <algorithm>
#include <boost/stacktrace.hpp>
#include <unordered_map>
#include <utility>

#include "base/check.h"
#include "base/fork.h"
#include "runtime/diagnostics/hooks.h"
#include "skerry/runtime/diagnostics.h"

namespace skerry {
namespace {

constexpr size_t kHookFrames = 2;
constexpr size_t kMaxFrames = 32;

struct LiveBlock {
  uint64_t serial;
  const void* data;
  int64_t bytes;
  const Device* device;
  boost::stacktrace::stacktrace stack;  // Addresses alone: names are looked up only when asked for.
};

struct LiveBlocks {
  ForkSafeMutex mutex;
  std::unordered_map<const void*, LiveBlock> by_address;
  uint64_t next_serial = 0;
};

}  // namespace

void detail::record_allocation(const Device& device, const void* data, int64_t bytes) {
  if (!is_on(Diagnostic::kLeaks)) return;
  boost::stacktrace::stacktrace stack(kHookFrames, kMaxFrames);
  auto& records = immortal<LiveBlocks>();
  const std::lock_guard lock(records.mutex);
  records.by_address.insert_or_assign(
      data, LiveBlock{records.next_serial++, data, bytes, &device, std::move(stack)});
}

void detail::forget_allocation(const void* data) {
  if (!is_on(Diagnostic::kLeaks)) return;
  auto& records = immortal<LiveBlocks>();
  const std::lock_guard lock(records.mutex);
  records.by_address.erase(data);
}

void detail::report_leaks() {
  if (!is_on(Diagnostic::kLeaks)) return;
  for (const LiveAllocation& leak : live_allocations()) {
    warn("leak: {} bytes at {} on {}, allocated by\n{}", leak.bytes, leak.data, leak.device,
         leak.stack);
  }
}

void set_leak_check(bool on) {
  auto& records = immortal<LiveBlocks>();
  const std::lock_guard lock(records.mutex);
  if (!on || !detail::is_on(detail::Diagnostic::kLeaks)) records.by_address.clear();
  detail::switch_diagnostic(detail::Diagnostic::kLeaks, on);
}

std::vector<LiveAllocation> live_allocations() {
  std::vector<LiveBlock> live;
  {
    auto& records = immortal<LiveBlocks>();
    const std::lock_guard lock(records.mutex);
    for (const auto& entry : records.by_address) live.push_back(entry.second);
  }
  std::ranges::sort(live, {}, &LiveBlock::serial);
  std::vector<LiveAllocation> result;
  result.reserve(live.size());
  for (const LiveBlock& record : live) {
    result.push_back({record.data, record.bytes, record.device->name(), to_string(record.stack)});
  }
  return result;
}

}  // namespace skerry
