// One search for the neighbours of many queries.
#pragma once

#include <cstdint>

#include "ops/points/tree.h"

namespace skerry::points {

struct Search {
  /// Gives a query's slot its neighbour, or none if `row` is negative.
  SKERRY_HOST_DEVICE void write(int64_t at, int64_t row, double square) const {
    indices[at] = row;
    const double distance = row < 0 ? INFINITY : std::sqrt(square);
    if (wide != nullptr) {
      wide[at] = distance;
    } else {
      narrow[at] = static_cast<float>(distance);
    }
  }

  TreeView points;
  TreeView queries;  ///< In a tree's order, neighbours follow one another.
  int64_t limit;
  double bar;  ///< A neighbour's squared distance is below it.

  // [queries, limit]. The distances are one of the two.
  int64_t* indices;
  float* narrow;
  double* wide;
};

/// The longest lists that `find_nearest` takes. It inserts where a heap would sift.
inline constexpr int64_t kMostInLanes = 128;

/// On the CPU, with a query in each lane of a vector.
void find_nearest(const Search& search);

}  // namespace skerry::points
