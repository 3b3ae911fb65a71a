// The parts of `for_range` and of kernel launches that need not be inline.
#include "base/check.h"
#include "runtime/backend.h"
#include "skerry/runtime/for_range.h"
#include "skerry/runtime/operation.h"

namespace skerry::detail {

void check_peer(const Stream& stream, std::string_view op, const Device& owner) {
  if (!stream.device().accesses(owner)) {
    fail(op, "an argument is on {}, which stream '{}' on {} cannot access", owner.name(),
         stream.name(), stream.device().name());
  }
}

void enqueue(const Stream& stream, Task task) { stream.impl().enqueue(std::move(task)); }

void throw_bad_range(const Range& range) {
  if (range.size < 0) fail(range.name, "size must not be negative, got {}", range.size);
  fail(range.name, "grain must be positive, got {}", range.grain);
}

void throw_no_device_code(std::string_view op) {
  fail(op, "to run on a cuda stream, the calling file must be compiled as CUDA");
}

}  // namespace skerry::detail
