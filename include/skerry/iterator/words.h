// Moves neighbouring elements as whole words. A GPU's compiler would split a struct's copy into an
// access for each member.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "skerry/api.h"

namespace skerry::detail {

/// The widest access that divides `kBytes`, a power of two. Memory must be aligned to it.
template <size_t kBytes>
using Word = std::conditional_t<
    kBytes >= 16, __uint128_t,
    std::conditional_t<kBytes == 8, uint64_t,
                       std::conditional_t<kBytes == 4, uint32_t,
                                          std::conditional_t<kBytes == 2, uint16_t, uint8_t>>>>;

template <class Elements>
struct Words {
  using Access = Word<sizeof(Elements)>;
  static constexpr int kCount = sizeof(Elements) / sizeof(Access);

  Access at[kCount];
};

template <class Elements>
SKERRY_HOST_DEVICE Elements load_words(const void* from) {
  Words<Elements> words;
  for (int i = 0; i < words.kCount; ++i) {
    words.at[i] = static_cast<const typename Words<Elements>::Access*>(from)[i];
  }
  return std::bit_cast<Elements>(words);
}

template <class Elements>
SKERRY_HOST_DEVICE void store_words(Elements from, void* to) {
  const auto words = std::bit_cast<Words<Elements>>(from);
  for (int i = 0; i < words.kCount; ++i) {
    static_cast<typename Words<Elements>::Access*>(to)[i] = words.at[i];
  }
}

}  // namespace skerry::detail
