// A container's CPU quota, read from a copy of the kernel's files.
#include "runtime/cpu/quota.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <string>

namespace skerry::testing {
namespace {

class QuotaTest : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& name, const std::string& text) const {
    const std::filesystem::path path = root + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  }

  std::string root = ::testing::TempDir() + "skerry_XXXXXX";
};

TEST_F(QuotaTest, Version2TakesTheTightestOfAGroupAndThoseAboveIt) {
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  write("/proc/self/mountinfo",
        "22 1 0:5 / /proc rw - proc proc rw\n"
        "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw");
  write("/proc/self/cgroup", "0::/pod/app:1");
  write("/sys/fs/cgroup/pod/app:1/cpu.max", "max 100000");
  write("/sys/fs/cgroup/other/cpu.max", "10000 100000");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  write("/sys/fs/cgroup/pod/cpu.max", "400000 100000");
  EXPECT_EQ(cpu_quota(root), 4);
  write("/sys/fs/cgroup/pod/app:1/cpu.max", "125000 50000");
  EXPECT_EQ(cpu_quota(root), 2.5);

  // A container sees its own group as the top.
  write("/proc/self/cgroup", "0::/");
  write("/sys/fs/cgroup/cpu.max", "50000 100000");
  EXPECT_EQ(cpu_quota(root), 0.5);
  for (const char* damaged : {"", "50000", "50000 0", "lots"}) {
    write("/sys/fs/cgroup/cpu.max", damaged);
    EXPECT_EQ(cpu_quota(root), std::nullopt) << damaged;
  }
}

TEST_F(QuotaTest, Version1MayBeMountedAtTheContainersOwnGroup) {
  write(
      "/proc/self/mountinfo",
      "31 24 0:27 /docker/a /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
      "32 24 0:28 /docker/a /sys/fs/cgroup/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
      "33 24 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw");
  write("/proc/self/cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/a\n0::/");
  write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000");
  EXPECT_EQ(cpu_quota(root), 3);
  write("/proc/self/cgroup", "4:cpu,cpuacct:/docker/b");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
}

TEST(ThreadsWithinAQuota, AreWholeProcessorsAndAtLeastOne) {
  EXPECT_EQ(threads_within(0.5), 1);
  EXPECT_EQ(threads_within(2.9), 2);
  EXPECT_EQ(threads_within(1e30), threads_within(std::nullopt));
}

}  // namespace
}  // namespace skerry::testing
