#include "arguments.h"

#include <algorithm>
#include <map>
#include <string_view>

namespace skerry::emulator {
namespace {

// A word of a struct may be any number, so only the stack and live heap blocks count.
bool is_host_data([[maybe_unused]] uintptr_t word) {
#ifdef SKERRY_EMULATOR_ASAN
  void* address = reinterpret_cast<void*>(word);
  if (word >> 47 != 0 || word >> 46 == 0) return false;
  if (__asan_region_is_poisoned(address, 1) != nullptr) return false;
  // The question is slow, and a page keeps its kind.
  static auto* is_data = new std::map<uintptr_t, bool>;
  const auto [page, is_new] = is_data->try_emplace(word / kPageBytes);
  if (is_new) {
    void* begin = nullptr;
    size_t bytes = 0;
    const std::string_view kind = __asan_locate_address(address, nullptr, 0, &begin, &bytes);
    page->second = kind == "stack" || kind == "heap";
  }
  return page->second;
#else
  return false;
#endif
}

bool is_shared_with_device(const Runtime& runtime, uintptr_t word) {
  const auto holds = [&](uintptr_t address) {
    const void* pointer = reinterpret_cast<const void*>(address);
    return runtime.pinned.find(pointer) || runtime.symbols.find(pointer);
  };
  return holds(word) || holds(word - 1);  // It may be an end.
}

}  // namespace

void spoil_host_addresses(void* words, size_t bytes) {
  Runtime& runtime = Runtime::instance();
  const std::lock_guard lock(runtime.mutex);
  for (size_t place = 0; place < bytes; place += sizeof(uintptr_t)) {
    uintptr_t word = 0;
    std::memcpy(&word, static_cast<std::byte*>(words) + place, sizeof(word));
    if (runtime.memory.find(reinterpret_cast<const void*>(word)) ||
        is_shared_with_device(runtime, word) || !is_host_data(word)) {
      continue;
    }
    word |= kPoison << 48;  // The low bytes may be a field before the padding.
    std::memcpy(static_cast<std::byte*>(words) + place, &word, sizeof(word));
  }
}

std::vector<std::shared_ptr<Allocation>> check_arguments(const Runtime& runtime,
                                                         const std::vector<Argument>& arguments) {
  std::vector<std::shared_ptr<Allocation>> reached;
  for (size_t index = 0; index < arguments.size(); ++index) {
    for (const uintptr_t word : arguments[index].words) {
      if (const auto allocation = runtime.memory.find(reinterpret_cast<const void*>(word))) {
        if (std::ranges::count(reached, allocation) == 0) reached.push_back(allocation);
      } else if (arguments[index].is_pointer && word != 0 &&
                 !is_shared_with_device(runtime, word)) {
        die("kernel argument " + std::to_string(index) + " points to pageable host memory");
      }
    }
  }
  return reached;
}

}  // namespace skerry::emulator
