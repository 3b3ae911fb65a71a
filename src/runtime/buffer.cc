#include "skerry/runtime/buffer.h"

#include "base/check.h"
#include "runtime/backend.h"
#include "runtime/diagnostics/hooks.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/transfer.h"

namespace skerry {

Context::Context() : Context(cpu()) {}

Context::Context(Device& device) : stream_(device.default_stream()) {}

namespace detail {

int64_t checked_bytes(int64_t count, int64_t element_bytes) {
  if (count < 0) fail("Buffer", "size must not be negative, got {}", count);
  int64_t bytes = 0;
  if (__builtin_mul_overflow(count, element_bytes, &bytes)) {
    fail<MemoryError>("Buffer", "{} elements of {} bytes are more than 64 bits can count", count,
                      element_bytes);
  }
  return bytes;
}

void check_subview(int64_t offset, int64_t count, int64_t size) {
  if (offset < 0 || count < 0 || offset > size || count > size - offset) {
    fail<IndexError>("subview", "{} elements from offset {} do not lie within {}", count, offset,
                     size);
  }
}

Allocation::Allocation(const Context& context, int64_t bytes) : context_(context) {
  if (bytes == 0) return;
  data_ = context_.allocator().allocate(bytes, stream());
  bytes_ = bytes;
  if (diagnosing()) on_allocate(stream(), data_, bytes_);
}

Allocation Allocation::zeroed(const Context& context, int64_t bytes) {
  Allocation allocation(context, bytes);
  fill8(context.stream(), {static_cast<std::byte*>(allocation.data_), bytes, context.device()}, 0);
  return allocation;
}

Allocation Allocation::pinned(Device& device, int64_t bytes) {
  return {Context(cpu().default_stream(), unowned(device.pinned_allocator())), bytes};
}

Allocation::~Allocation() {
  if (data_ == nullptr) return;
  if (diagnosing()) on_free(stream(), data_, bytes_);
  context_.allocator().deallocate(data_, bytes_, stream());
}

}  // namespace detail

HostRegistration::HostRegistration(Device& device, BufferView<std::byte> memory)
    : device_(device), memory_(memory) {
  if (memory.device() != cpu()) {
    fail("HostRegistration", "memory must be on the cpu, got {}", memory.device().name());
  }
  if (memory.size() > 0) device.register_host_memory(memory.data(), memory.size());
}

HostRegistration::~HostRegistration() {
  if (memory_.size() > 0) device_.unregister_host_memory(memory_.data());
}

}  // namespace skerry
