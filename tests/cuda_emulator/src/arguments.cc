#include "arguments.h"

#include <algorithm>
#include <string_view>

namespace skerry::emulator {
namespace {

// A word of a struct may be any number, so only the stack and live heap blocks count.
bool is_host_data([[maybe_unused]] uintptr_t word) {
#ifdef SKERRY_EMULATOR_ASAN
  void* address = reinterpret_cast<void*>(word);
  if (word >> 47 != 0 || word >> 46 == 0) return false;
  void* begin = nullptr;
  size_t bytes = 0;
  const std::string_view kind = __asan_locate_address(address, nullptr, 0, &begin, &bytes);
  return (kind == "stack" || (kind == "heap" && lies_within(address, 1, begin, bytes))) &&
         __asan_region_is_poisoned(address, 1) == nullptr;
#else
  return false;
#endif
}

}  // namespace

std::vector<std::shared_ptr<Allocation>> check_arguments(const Runtime& runtime,
                                                         const std::vector<Argument>& arguments) {
  const auto is_shared_with_device = [&](uintptr_t address) {
    const void* pointer = reinterpret_cast<const void*>(address);
    return runtime.pinned.find(pointer) || runtime.symbols.find(pointer);
  };
  std::vector<std::shared_ptr<Allocation>> reached;
  for (size_t index = 0; index < arguments.size(); ++index) {
    for (const uintptr_t word : arguments[index].words) {
      if (const auto allocation = runtime.memory.find(reinterpret_cast<const void*>(word))) {
        if (std::ranges::count(reached, allocation) == 0) reached.push_back(allocation);
      } else if (word != 0 && !is_shared_with_device(word) &&
                 !is_shared_with_device(word - 1) &&  // An end.
                 (arguments[index].is_pointer || is_host_data(word))) {
        die("kernel argument " + std::to_string(index) + " points to pageable host memory");
      }
    }
  }
  return reached;
}

}  // namespace skerry::emulator
