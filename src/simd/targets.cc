#include "simd/targets.h"

#include <hwy/targets.h>

#include <atomic>

#include "base/check.h"
#include "base/environment.h"
#include "skerry/runtime/simd.h"

namespace skerry {
namespace {

constexpr std::array<std::string_view, 4> kNames{"avx512", "avx2", "neon", "baseline"};
constexpr int kNotChosen = -1;

std::atomic<int> chosen_target{kNotChosen};

bool is_available(size_t target) {
  static constexpr std::array<int64_t, 3> kHighwayBits{HWY_AVX3, HWY_AVX2, HWY_NEON};
  static const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  return target >= kHighwayBits.size() || (usable & kHighwayBits[target]) != 0;
}

int find_target(std::string_view op, std::string_view name) {
  for (size_t target = 0; target < kNames.size(); ++target) {
    if (kNames[target] == name && is_available(target)) return static_cast<int>(target);
  }
  fail(op, "this processor runs {}, got '{}'", fmt::join(simd_targets(), ", "), name);
}

int default_target() {
  const std::string_view name = environment("SKERRY_ISA");
  return find_target("SKERRY_ISA", name.empty() ? simd_targets().front() : name);
}

}  // namespace

std::vector<std::string_view> simd_targets() {
  std::vector<std::string_view> names;
  for (size_t target = 0; target < kNames.size(); ++target) {
    if (is_available(target)) names.push_back(kNames[target]);
  }
  return names;
}

SimdTarget current_simd_target() {
  const int chosen = chosen_target.load(std::memory_order_relaxed);
  if (chosen != kNotChosen) return static_cast<SimdTarget>(chosen);
  static const int by_default = default_target();
  return static_cast<SimdTarget>(by_default);
}

std::string_view get_simd_target() { return kNames[static_cast<int>(current_simd_target())]; }

void set_simd_target(std::string_view name) {
  chosen_target = find_target("set_simd_target", name);
}

}  // namespace skerry
