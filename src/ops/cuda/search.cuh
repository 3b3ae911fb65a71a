#pragma once

namespace skerry {

/// The first index in [begin, end) at which `holds`, or `end`. Once true, `holds` stays true.
template <class Index, class Predicate>
__device__ __forceinline__ Index first_where(Index begin, Index end, Predicate holds) {
  while (begin < end) {
    const Index middle = begin + (end - begin) / 2;
    if (holds(middle)) {
      end = middle;
    } else {
      begin = middle + 1;
    }
  }
  return begin;
}

}  // namespace skerry
