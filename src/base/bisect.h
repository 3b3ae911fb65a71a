#pragma once

#include <cstdint>

namespace skerry {

/// `std::partition_point` without a branch on the elements, whose outcomes no predictor can learn.
template <class T, class IsBelow>
const T* bisect(const T* first, const T* end, IsBelow is_below) {
  if (first == end) return first;
  for (int64_t span = end - first; span > 1; span -= span / 2)
    first += span / 2 & -int64_t{is_below(first[span / 2 - 1])};
  return first + int64_t{is_below(*first)};
}

}  // namespace skerry
