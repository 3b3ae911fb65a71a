// The scratch memory that a network keeps from run to run.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "skerry/runtime/allocator.h"
#include "skerry/runtime/context.h"

namespace skerry::nn {

/// Hands out the first gap that fits among its chunks of the device's pool. So a run that repeats
/// the last one's requests gets the same places, and takes nothing from the pool. It serves the
/// device's default stream alone.
class Workspace final : public Allocator {
 public:
  explicit Workspace(Device& device) : device_(device) {}
  ~Workspace() override;

  void* allocate(int64_t bytes, const Stream& stream) override;
  void deallocate(void* data, int64_t bytes, const Stream& stream) noexcept override;

  /// Gives back the chunks that the last few runs did not use.
  void end_run();

 private:
  struct Chunk {
    std::byte* data;
    int64_t bytes;
    int64_t last_run;
    std::map<int64_t, int64_t> taken;  // From each start to its end.
  };

  void* take_from(Chunk& chunk, int64_t bytes) const;
  void release_unused_since(int64_t run);

  Device& device_;
  std::mutex mutex_;
  std::vector<Chunk> chunks_;
  int64_t run_ = 0;
};

/// A workspace for each run that is under way. There is no lock, so `fork` can leave none held.
class Workspaces {
  using Held = std::shared_ptr<Workspace>;

 public:
  Workspaces() = default;
  Workspaces(const Workspaces&) = delete;
  Workspaces& operator=(const Workspaces&) = delete;
  ~Workspaces();

  class Lease {
   public:
    /// A caller's own allocator or stream is used as it is: it has its own order and limits.
    Lease(Workspaces& all, const Context& caller);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    const Context& context() const { return context_; }

   private:
    Workspaces& all_;
    std::unique_ptr<Held> held_;
    Context context_;
  };

 private:
  std::array<std::atomic<Held*>, 16> idle_{};
};

}  // namespace skerry::nn
