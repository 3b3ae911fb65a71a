#include "skerry/runtime/device.h"

#include <gmock/gmock.h>

#include "support/devices.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using ::testing::Contains;
using ::testing::Key;
using ::testing::Not;
using ::testing::Pair;

TEST(Platforms, BothExistInEveryBuild) {
  ASSERT_EQ(platforms().size(), 2);
  EXPECT_EQ(platforms()[0], &find_platform("cpu"));
  EXPECT_EQ(platforms()[1]->name(), "cuda");
  EXPECT_EQ(devices().front(), &cpu());
  EXPECT_EQ(std::ssize(devices()), 1 + find_platform("cuda").device_count());
}

TEST(Platforms, FindEachDeviceByNameAndOrdinal) {
  for (Device* device : devices()) {
    EXPECT_EQ(&find_device(device->name()), device);
    EXPECT_EQ(&device->platform().device(device->ordinal()), device);
    EXPECT_EQ(device->platform().unavailable_reason(), "");
  }
  EXPECT_EQ(&find_device("cpu:0"), &cpu());
}

TEST(Platforms, RefuseBadNames) {
  EXPECT_ERROR(ValueError, "got 'tpu'", find_device("tpu:0"));
  EXPECT_ERROR(ValueError, "got ''", find_device(""));
  for (const char* name : {"cpu:", "cpu:x", "cpu:0:0", "cpu: 0", "cpu:99999999999"}) {
    EXPECT_ERROR(ValueError, name, find_device(name));
  }
  EXPECT_ERROR(ValueError, "got 1", find_device("cpu:1"));
  EXPECT_ERROR(ValueError, "got -1", find_device("cpu:-1"));
}

TEST(Platforms, SayWhyADeviceIsMissing) {
  Platform& cuda = find_platform("cuda");
  const bool none = cuda.device_count() == 0;
  EXPECT_EQ(cuda.unavailable_reason().empty(), !none);
  EXPECT_ERROR(ValueError, none ? cuda.unavailable_reason() : "must be below",
               cuda.device(cuda.device_count()));
}

TEST(Devices, DescribeThemselves) {
  for (Device* device : devices()) {
    const DeviceDescription& description = device->description();
    EXPECT_GT(description.cores, 0);
    EXPECT_THAT(description.fields(), Contains(Pair("name", description.name)));
    if (*device == cpu()) {
      EXPECT_THAT(description.fields(), Not(Contains(Key("warp_size"))));
    } else {
      EXPECT_THAT(description.fields(), Contains(Pair("max_block", "[1024, 1024, 64]")));
      EXPECT_EQ(description.warp_size, 32);
      EXPECT_GE(description.compute_capability, 75);
    }
    const MemoryInfo memory = device->memory_info();
    EXPECT_GT(memory.free_bytes, 0);
    EXPECT_LE(memory.free_bytes, memory.total_bytes);
    EXPECT_EQ(memory.total_bytes, description.memory_bytes);
  }
}

TEST(Devices, ArePeersWithinOnePlatformOnly) {
  for (Device* device : devices()) {
    device->enable_peer_access(*device);
    EXPECT_TRUE(device->accesses(*device));
    if (*device == cpu()) continue;
    EXPECT_FALSE(device->can_access_peer(cpu()));
    EXPECT_ERROR(ValueError, "cpu cannot access", cpu().enable_peer_access(*device));
  }
}

}  // namespace
}  // namespace skerry::testing
