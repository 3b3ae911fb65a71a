// Buffers, pools, copies and fills.
#include <gmock/gmock.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "skerry/runtime/buffer.h"
#include "skerry/runtime/transfer.h"
#include "support/buffers.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/gate.h"

namespace skerry::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

constexpr int64_t kMiB = 1 << 20;

class Buffers : public OnDevice {};
SKERRY_TEST_ON(places(), Buffers);

TEST_P(Buffers, AllocateArraysScalarsAndZeros) {
  for (const int64_t size : {1, 63, 1000, 300'000}) {
    upload(stream, counting<int64_t>(size, 1));  // Leaves a used block for the next to get.
    const auto zeros = Buffer<int64_t>::zeros(context, size);
    EXPECT_EQ(zeros.size_bytes(), 8 * size);
    EXPECT_EQ(&zeros.device(), &device);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(zeros.data()) % kAlignment, 0);
    EXPECT_TRUE(download(stream, zeros) == std::vector<int64_t>(size));
  }
  EXPECT_EQ(Buffer<double>::scalar(context).size(), 1);
}

TEST_P(Buffers, OfNoElementsAllocateNothing) {
  const int64_t before = device.pool().stats().allocations;
  auto empty = Buffer<int>::zeros(context, 0);
  copy(stream, std::vector<int>(), empty);
  fill32(stream, empty, 1);
  EXPECT_EQ(empty.data(), nullptr);
  EXPECT_EQ(Buffer<int>::pinned(device, 0).data(), nullptr);
  EXPECT_EQ(device.pool().stats().allocations, before);
}

TEST_P(Buffers, RefuseSizesThatAreNegativeOrWrap) {
  EXPECT_ERROR(ValueError, "got -1", Buffer<int>(context, -1));
  EXPECT_ERROR(MemoryError, "64 bits", Buffer<int64_t>(context, (int64_t{1} << 61) + 1));
  EXPECT_ERROR(MemoryError, "64 bits", BufferView<int>(nullptr, INT64_MAX, device));
  EXPECT_ERROR(ValueError, "got 0", device.pool().allocate(0, stream));
}

TEST_P(Buffers, MoveTheirBlock) {
  const int64_t before = device.pool().stats().bytes_in_use;
  auto first = upload(stream, counting(3));
  Buffer<int> second(context, 100);
  second = std::move(first);
  EXPECT_EQ(device.pool().stats().bytes_in_use, before + 12);
  EXPECT_THAT(download(stream, second), ElementsAre(0, 1, 2));
  second = {};
  EXPECT_EQ(device.pool().stats().bytes_in_use, before);
}

TEST_P(Buffers, CheckTheirSubviews) {
  auto buffer = upload(stream, counting(10));
  EXPECT_THAT(download(stream, buffer.subview(2, 6).subview(3, 3)), ElementsAre(5, 6, 7));
  EXPECT_EQ(buffer.subview(10, 0).size(), 0);
  EXPECT_ERROR(IndexError, "9 elements from offset 2", buffer.subview(2, 9));
  EXPECT_ERROR(IndexError, "subview", buffer.subview(11, 0));
  EXPECT_ERROR(IndexError, "subview", buffer.subview(-1, 1));
  EXPECT_ERROR(IndexError, "subview", buffer.subview(1, -1));
  EXPECT_ERROR(IndexError, "subview", buffer.subview(2, INT64_MAX));
}

TEST_P(Buffers, UseAndKeepTheCallersAllocator) {
  struct Counting final : Allocator {
    void* allocate(int64_t bytes, const Stream& on) override {
      held += bytes;
      return on.device().pool().allocate(bytes, on);
    }
    void deallocate(void* data, int64_t bytes, const Stream& on) noexcept override {
      held -= bytes;
      on.device().pool().deallocate(data, bytes, on);
    }
    int64_t held = 0;
  };
  auto allocator = std::make_shared<Counting>();
  Buffer<int> buffer(Context(stream, allocator), 5);
  EXPECT_EQ(allocator->held, 20);
  EXPECT_EQ(allocator.use_count(), 2);
  buffer = {};
  EXPECT_EQ(allocator->held, 0);
}

class Transfers : public OnDevice {};
SKERRY_TEST_ON(places(), Transfers);

TEST_P(Transfers, CopyInEveryDirection) {
  for (const int64_t size : {1, 700'001}) {
    const auto values = counting(size);
    auto pinned = Buffer<int>::pinned(device, size);
    Buffer<int> first(context, size);
    Buffer<int> second(context, size);
    std::vector<int> registered(size);
    const HostRegistration registration(device, view_of(registered).as_bytes());
    copy_async(stream, values, pinned);
    copy_async(stream, pinned, first);
    copy_async(stream, first, second);
    copy_async(stream, second, registered);
    stream.synchronize();
    EXPECT_TRUE(registered == values);
  }
}

TEST_P(Transfers, RefuseUnequalSizesAndOverlap) {
  auto buffer = upload(stream, counting(4));
  std::vector<int> larger(5, 9);
  EXPECT_ERROR(ValueError, "source has 16 bytes but destination has 20",
               copy(stream, buffer, larger));
  EXPECT_ERROR(ValueError, "destination has 16", copy(stream, larger, buffer));
  EXPECT_ERROR(ValueError, "source has 0", copy(stream, buffer.subview(0, 0), larger));
  EXPECT_ERROR(ValueError, "destination has 0", copy(stream, larger, buffer.subview(0, 0)));
  EXPECT_ERROR(ValueError, "overlap", copy(stream, buffer.subview(0, 2), buffer.subview(1, 2)));
  EXPECT_THAT(larger, Each(9));
  copy(stream, buffer.subview(0, 2), buffer.subview(2, 2));
  EXPECT_THAT(download(stream, buffer), ElementsAre(0, 1, 0, 1));
}

TEST_P(Transfers, FillTheViewAndNothingElse) {
  auto buffer = upload(stream, std::vector<uint32_t>(6, 7));
  fill8(stream, buffer.subview(1, 1), 0xAB);
  fill32_async(stream, buffer.subview(2, 2), 0x01020304);
  zero(stream, buffer.subview(4, 1));
  EXPECT_THAT(download(stream, buffer), ElementsAre(7, 0xABABABAB, 0x01020304, 0x01020304, 0, 7));

  Buffer<uint32_t> large(context, 600'001);
  fill32(stream, large, 0xCAFEF00D);
  EXPECT_TRUE(download(stream, large) == std::vector<uint32_t>(600'001, 0xCAFEF00D));
}

TEST_P(Transfers, FillOnlyWholeWords) {
  Buffer<uint8_t> bytes(context, 16);
  EXPECT_ERROR(ValueError, "got 6 bytes", fill32(stream, bytes.subview(0, 6), 1));
  EXPECT_ERROR(ValueError, "aligned", fill32(stream, bytes.subview(1, 4), 1));
}

class Pools : public OnDevice {
 protected:
  void SetUp() override {
    device.synchronize();
    pool.trim();
  }

  void TearDown() override {
    OnDevice::TearDown();
    pool.set_memory_limit(memory_limit);
    pool.set_cache_limit(cache_limit);
  }

  MemoryPool& pool = device.pool();
  const int64_t memory_limit = pool.memory_limit();
  const int64_t cache_limit = pool.cache_limit();
};
SKERRY_TEST_ON(places(), Pools);

TEST_P(Pools, CountWhatIsAskedFor) {
  pool.reset_peak();
  const MemoryStats before = pool.stats();
  const Buffer<char> kept(context, 1001);
  {
    const Buffer<char> dropped(context, 500);
  }
  const MemoryStats after = pool.stats();
  EXPECT_EQ(after.bytes_in_use, before.bytes_in_use + 1001);
  EXPECT_EQ(after.peak_bytes_in_use, before.bytes_in_use + 1501);
  EXPECT_EQ(after.allocations, before.allocations + 2);
  EXPECT_GE(after.bytes_reserved, after.bytes_in_use);
  pool.reset_peak();
  EXPECT_EQ(pool.stats().peak_bytes_in_use, after.bytes_in_use);
}

TEST_P(Pools, KeepFreedMemoryUntilTrimmed) {
  const int64_t before = pool.stats().bytes_reserved;
  {
    const Buffer<char> block(context, 64 * kMiB);
  }
  stream.synchronize();
  const int64_t cached = pool.stats().bytes_reserved;
  EXPECT_GE(cached, before + 64 * kMiB);
  {
    const Buffer<char> again(context, 64 * kMiB);
  }
  stream.synchronize();
  EXPECT_EQ(pool.stats().bytes_reserved, cached);
  pool.trim();
  EXPECT_EQ(pool.stats().bytes_reserved, before);
}

TEST_P(Pools, KeepNoMoreThanTheCacheLimit) {
  const int64_t before = pool.stats().bytes_reserved;
  pool.set_cache_limit(64 * kMiB);
  {
    std::vector<Buffer<char>> blocks;
    for (const int64_t size : {80, 30, 20, 30, 1, 40}) blocks.emplace_back(context, size * kMiB);
  }
  stream.synchronize();
  EXPECT_LE(pool.stats().bytes_reserved, before + 64 * kMiB);
  pool.set_cache_limit(0);
  EXPECT_EQ(pool.stats().bytes_reserved, before);
  EXPECT_ERROR(ValueError, "got -1", pool.set_cache_limit(-1));
}

TEST_P(Pools, RecoverFromRunningOut) {
  pool.set_memory_limit(pool.stats().bytes_in_use + 1000);
  Buffer<char> most(context, 900);
  EXPECT_ERROR(MemoryError, "no room for 101 bytes", Buffer<char>(context, 101));
  most = {};
  EXPECT_EQ(Buffer<char>(context, 1000).size(), 1000);

  pool.set_memory_limit(INT64_MAX);
  EXPECT_ERROR(MemoryError, device.name(), Buffer<char>(context, int64_t{1} << 50));
  EXPECT_ERROR(MemoryError, "no room", Buffer<char>(context, INT64_MAX));
  EXPECT_ERROR(MemoryError, "no room", Buffer<char>::pinned(device, int64_t{1} << 50));
  EXPECT_THAT(download(stream, Buffer<int>::zeros(context, 2)), ElementsAre(0, 0));
}

TEST(CpuPool, GivesABusyBlockToItsOwnStreamAlone) {
  const Stream stream(cpu());
  Gate gate(stream);
  const void* block = Buffer<char>(stream, 5000).data();
  const Buffer<char> on_host(cpu(), 5000);
  const Buffer<char> on_other_stream(Stream(cpu()), 5000);
  auto on_same_stream = Buffer<char>::zeros(stream, 5000);
  EXPECT_NE(on_host.data(), block);
  EXPECT_NE(on_other_stream.data(), block);
  EXPECT_EQ(on_same_stream.data(), block);
  gate.open();
  stream.synchronize();
  EXPECT_NE(Buffer<char>(cpu(), 5000).data(), block) << "the first free must not release it now";
}

TEST(CpuPool, WastesAtMostAFifthOfABlock) {
  MemoryPool& pool = cpu().pool();
  cpu().synchronize();
  for (int64_t bytes = kAlignment; bytes < 8 * kMiB; bytes += bytes / 7) {
    pool.trim();
    const int64_t before = pool.stats().bytes_reserved;
    const Buffer<char> buffer(cpu(), bytes);
    const int64_t block = pool.stats().bytes_reserved - before;
    EXPECT_GE(block, bytes);
    EXPECT_LE(4 * block, 5 * bytes);
  }
}

}  // namespace
}  // namespace skerry::testing
