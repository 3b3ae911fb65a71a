// Moves neighbouring elements as whole words. A GPU's compiler would split a struct's copy into an
// access for each member.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "skerry/base/api.h"

namespace skerry::detail {

// nvcc splits the load of a 128-bit integer that is then cut into halves, and the store of a uint4
// that a branch beside it stores by elements. scripts/check_sass.py watches over this.
#ifdef __CUDACC__
using WidestLoad = uint4;
#else
using WidestLoad = __uint128_t;
#endif
using WidestStore = __uint128_t;

/// The widest accesses that cover `Elements`, whose size is a power of two. Memory must be aligned.
template <class Elements, class Widest>
struct Words {
  static constexpr size_t kBytes = sizeof(Elements);
  using Word = std::conditional_t<
      kBytes >= 16, Widest,
      std::conditional_t<kBytes == 8, uint64_t,
                         std::conditional_t<kBytes == 4, uint32_t,
                                            std::conditional_t<kBytes == 2, uint16_t, uint8_t>>>>;

  Word at[kBytes / sizeof(Word)];
};

template <class Elements>
SKERRY_HOST_DEVICE Elements load_words(const void* from) {
  Words<Elements, WidestLoad> words;
  const auto* next = static_cast<const typename decltype(words)::Word*>(from);
  for (auto& word : words.at) word = *next++;
  return std::bit_cast<Elements>(words);
}

template <class Elements>
SKERRY_HOST_DEVICE void store_words(Elements from, void* to) {
  const auto words = std::bit_cast<Words<Elements, WidestStore>>(from);
  auto* next = static_cast<typename decltype(words)::Word*>(to);
  for (const auto& word : words.at) *next++ = word;
}

}  // namespace skerry::detail
