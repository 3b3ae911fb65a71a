// How much processor time a container allows this process.
#pragma once

#include <filesystem>
#include <optional>

namespace skerry {

/// In processors: the tightest quota of the process's control group and of those above it, under
/// cgroup v1 or v2. Nothing if there is none, or if it cannot be read. `root` stands for "/".
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

/// Rounded down, since the kernel stops every thread of a process that has spent its quota.
int threads_within(std::optional<double> quota);

}  // namespace skerry
