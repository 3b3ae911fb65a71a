// cp.async. On a GPU a copy lands at any time between its start and its wait. Here the target is
// poisoned at the first and written at the second, which exposes a reader on either side.
#include "async_copy.h"

#include <cstring>
#include <vector>

#include "block.h"
#include "shared_memory.h"
#include "support.h"

namespace skerry::emulator {
namespace {

constexpr size_t kCopyBytes = 16;

struct AsyncCopy {
  void* to;
  const void* from;  // Null to write zeros.
  int64_t group;
};

struct CopiesInFlight {
  std::vector<AsyncCopy> copies;
  int64_t open_group = 0;
};

CopiesInFlight& copies_of(int rank) {
  static auto* threads = new CopiesInFlight[kMaxBlockThreads];
  return threads[rank];
}

}  // namespace

void start_async_copy(void* shared, const void* global, bool valid) {
  const SharedMemory& memory = SharedMemory::current();
  if ((reinterpret_cast<uintptr_t>(shared) | reinterpret_cast<uintptr_t>(global)) % kCopyBytes) {
    die_in_kernel("async_copy_16 was given a misaligned address");
  }
  if (!memory.contains(shared) || (valid && (global == nullptr || memory.contains(global)))) {
    die_in_kernel("async_copy_16 must copy from global to shared memory");
  }
  poison(shared, kCopyBytes);
  CopiesInFlight& thread = copies_of(thread_rank());
  thread.copies.push_back({shared, valid ? global : nullptr, thread.open_group});
  if (kCapability < 80) wait_for_async_copies(-1);  // There it is a plain load and store.
}

void commit_async_copies() { ++copies_of(thread_rank()).open_group; }

void wait_for_async_copies(int pending_groups) {
  CopiesInFlight& thread = copies_of(thread_rank());
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->group < thread.open_group - pending_groups; ++copy) {
    if (copy->from != nullptr) {
      std::memcpy(copy->to, copy->from, kCopyBytes);
    } else {
      std::memset(copy->to, 0, kCopyBytes);
    }
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

void abandon_async_copies(int rank) { copies_of(rank).copies.clear(); }

}  // namespace skerry::emulator
