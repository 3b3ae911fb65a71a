// The emulated hardware's limits, its seeded randomness and its way of reporting a fault.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

#if defined(__SANITIZE_ADDRESS__)
#define SKERRY_EMULATOR_ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SKERRY_EMULATOR_ASAN 1
#endif
#endif

#ifdef SKERRY_EMULATOR_ASAN
// Declared here because clang-tidy is often installed without the sanitizers' headers.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {
void __asan_poison_memory_region(const volatile void* begin, size_t bytes);
void __asan_unpoison_memory_region(const volatile void* begin, size_t bytes);
void* __asan_region_is_poisoned(void* begin, size_t bytes);
const char* __asan_locate_address(void* address, char* name, size_t name_bytes, void** begin,
                                  size_t* bytes);
void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, size_t bytes);
void __sanitizer_finish_switch_fiber(void* fake_stack, const void** old_bottom, size_t* old_bytes);
void __sanitizer_print_stack_trace();
}
// NOLINTEND(bugprone-reserved-identifier)
#endif

namespace skerry::emulator {

#ifdef SKERRY_EMULATED_SM75
inline constexpr int kCapability = 75;
#else
inline constexpr int kCapability = 80;
#endif

inline constexpr int kDeviceCount = 2;
inline constexpr size_t kDeviceBytes = size_t{1} << 30;
inline constexpr int kMaxBlockThreads = 1024;
inline constexpr int kMaxBlockDepth = 64;
inline constexpr int kMaxGridWidth = INT32_MAX;
inline constexpr int kMaxGridHeightAndDepth = 65535;
inline constexpr int kDefaultSharedBytes = 48 * 1024;
inline constexpr int kMaxSharedBytes = (kCapability < 80 ? 64 : 163) * 1024;
inline constexpr size_t kPageBytes = 4096;

inline size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

// SplitMix64. Used under the runtime's lock.
class Random {
 public:
  static Random& instance() {
    static Random random;
    return random;
  }

  uint64_t seed() const { return seed_; }
  void reseed(uint64_t seed) { seed_ = state_ = seed; }

  uint64_t below(uint64_t bound) {
    uint64_t bits = state_ += 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return static_cast<uint64_t>(static_cast<__uint128_t>(bits ^ bits >> 31) * bound >> 64);
  }

 private:
  Random() {
    const char* text = std::getenv("SKERRY_EMULATOR_SEED");
    reseed(text != nullptr ? std::strtoull(text, nullptr, 0) : 1);
  }

  uint64_t seed_ = 0;
  uint64_t state_ = 0;
};

// For what a GPU leaves undefined. An error code could be handled, and the bug missed.
[[noreturn]] inline void die(const std::string& message) {
  std::fprintf(stderr, "CUDA emulator: %s (seed %llu)\n", message.c_str(),
               static_cast<unsigned long long>(Random::instance().seed()));
#ifdef SKERRY_EMULATOR_ASAN
  __sanitizer_print_stack_trace();
#endif
  std::abort();
}

}  // namespace skerry::emulator
