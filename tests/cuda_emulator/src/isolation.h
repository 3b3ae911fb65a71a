// Blocks run one at a time, which would hide a race between them. So the second half of a grid does
// not see what the first half has stored, except by atomics, just as if all ran at once.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "memory.h"

namespace skerry::emulator {

class Isolation {
 public:
  // Covers those of the allocations that are open and small. Call it before the first half.
  explicit Isolation(const std::vector<std::shared_ptr<Allocation>>& allocations);
  Isolation(const Isolation&) = delete;
  Isolation& operator=(const Isolation&) = delete;

  // Puts the first half's stores back, where the second has not stored too.
  ~Isolation();

  void hide_first_half();

  void note_atomic(const void* address, size_t bytes);

 private:
  struct Region {
    std::byte* data;
    std::vector<std::byte> before;
    std::vector<std::byte> after_first = {};
    std::vector<bool> is_atomic = {};  // By byte. Empty if none is.
  };

  // Calls `use(region, index)` for each byte that the first half changed by a plain store.
  template <class Use>
  void for_each_stored(Use use);

  std::vector<Region> regions_;
};

}  // namespace skerry::emulator
