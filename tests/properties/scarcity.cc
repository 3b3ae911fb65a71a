#include "properties/scarcity.h"

#include <cstdlib>
#include <new>

#include "skerry/base/error.h"
#include "skerry/runtime/device.h"

namespace skerry::testing {

Countdown& heap_countdown() {
  static Countdown countdown;
  return countdown;
}

void* ScarceAllocator::allocate(int64_t bytes, const Stream& stream) {
  if (bytes > kLargestBlock || countdown.fails_now()) throw MemoryError("allocate: out of memory");
  void* data = stream.device().pool().allocate(bytes, stream);
  bytes_in_use += bytes;
  return data;
}

void ScarceAllocator::deallocate(void* data, int64_t bytes, const Stream& stream) noexcept {
  bytes_in_use -= bytes;
  stream.device().pool().deallocate(data, bytes, stream);
}

}  // namespace skerry::testing

void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  using namespace skerry::testing;
  return bytes > kLargestBlock || heap_countdown().fails_now() ? nullptr : std::malloc(bytes);
}

void* operator new(size_t bytes) {
  if (void* data = operator new(bytes, std::nothrow)) return data;
  throw std::bad_alloc();
}

void operator delete(void* data) noexcept { std::free(data); }
void operator delete(void* data, size_t) noexcept { std::free(data); }
