#include "skerry/base/dtype.h"

#include <array>

#include "base/check.h"

namespace skerry {
namespace {

struct Traits {
  std::string_view name;
  int64_t itemsize;
};

const Traits& traits_of(DType dtype) {
  static constexpr auto kTraits = std::to_array<Traits>({{"bool", 1},
                                                         {"uint8", 1},
                                                         {"int8", 1},
                                                         {"int16", 2},
                                                         {"int32", 4},
                                                         {"int64", 8},
                                                         {"float16", 2},
                                                         {"bfloat16", 2},
                                                         {"float32", 4},
                                                         {"float64", 8},
                                                         {"complex64", 8},
                                                         {"complex128", 16}});
  const auto index = static_cast<size_t>(dtype);
  if (index >= kTraits.size()) fail<TypeError>("DType", "no dtype has the number {}", index);
  return kTraits[index];
}

}  // namespace

int64_t itemsize(DType dtype) { return traits_of(dtype).itemsize; }

std::string_view name_of(DType dtype) { return traits_of(dtype).name; }

}  // namespace skerry
