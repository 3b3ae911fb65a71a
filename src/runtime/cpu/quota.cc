#include "runtime/cpu/quota.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>

#include "skerry/runtime/parallel.h"

namespace skerry {
namespace {

namespace fs = std::filesystem;

bool lists_cpu(const std::string& commas) {
  return ("," + commas + ",").find(",cpu,") != std::string::npos;
}

/// The process's group in the hierarchy of version 1 that has the CPU, or in that of version 2.
std::optional<fs::path> own_group(const fs::path& root, bool is_v1) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (std::getline(file, number, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, group)) {
    if (is_v1 ? lists_cpu(controllers) : controllers.empty()) return group;
  }
  return {};
}

/// No quota reads "max" under version 2, and -1 under version 1.
std::optional<double> quota_in(const fs::path& folder, bool is_v1) {
  int64_t quota = 0;
  int64_t period = 0;
  if (is_v1) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  } else {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  }
  if (quota <= 0 || period <= 0) return {};
  return static_cast<double>(quota) / static_cast<double>(period);
}

struct Mount {
  /// From a line of mountinfo, as proc(5) describes it.
  explicit Mount(const std::string& line) {
    std::istringstream words(line);
    std::string word;
    words >> word >> word >> word >> top >> place;
    while (words >> word && word != "-") {
    }
    words >> type >> word >> options;
  }

  std::string top;  // The group that is at `place`.
  std::string place;
  std::string type;
  std::string options;
};

}  // namespace

std::optional<double> cpu_quota(const fs::path& root) {
  std::optional<double> least;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const Mount mount(line);
    const bool is_v1 = mount.type == "cgroup" && lists_cpu(mount.options);
    if (!is_v1 && mount.type != "cgroup2") continue;
    const std::optional<fs::path> group = own_group(root, is_v1);
    if (!group) continue;
    const fs::path below = group->lexically_relative(mount.top);
    if (below.empty() || *below.begin() == "..") continue;
    fs::path folder = root / fs::path(mount.place).relative_path();
    for (const fs::path& step : "." / below) {
      folder /= step;
      if (const auto own = quota_in(folder, is_v1)) least = std::min(*own, least.value_or(*own));
    }
  }
  return least;
}

int threads_within(std::optional<double> quota) {
  return static_cast<int>(std::clamp<double>(quota.value_or(kMaxThreads), 1, kMaxThreads));
}

}  // namespace skerry
