// The cells of a dense two-dimensional map that is mostly background.
//
// A map's features are a matrix. A cell that the scan has reached has a row of its own. Any other
// cell holds what it would for an empty scan, and shares a row with all that hold the same: that
// is one row, but for the border, where padding shows.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "ops/conv/sites.h"

namespace skerry::maps {

/// `Cells` for kernels. Item -1 is the empty scan.
struct CellView {
  SKERRY_HOST_DEVICE int32_t row_at(int64_t item, int64_t y, int64_t x) const {
    return line(item, y)[x];
  }

  /// A batch item past the last is empty too.
  SKERRY_HOST_DEVICE const int32_t* line(int64_t item, int64_t y) const {
    return rows + ((item < batch_size ? item + 1 : 0) * height + y) * width;
  }

  const int32_t* rows;
  int32_t height;
  int32_t width;
  int32_t background;  ///< The number of shared rows, which come first.
  int64_t batch_size;
};

/// The lines along one axis, in classes that have the same background.
struct Lines {
  int64_t size() const { return std::ssize(classes); }

  std::vector<int32_t> classes;  ///< Of each line, numbered in the order in which they appear.
  std::vector<int32_t> firsts;   ///< The first line of each class.
};

struct Cells {
  CellView view() const {
    return {rows.data(), static_cast<int32_t>(lines[0].size()),
            static_cast<int32_t>(lines[1].size()),
            static_cast<int32_t>(lines[0].firsts.size() * lines[1].firsts.size()), batch_size};
  }

  int64_t batch_size;
  std::array<Lines, 2> lines;
  Buffer<int32_t> rows;  ///< [1 + batch size, height, width], with the empty scan first.

  /// For each row, its first cell's place in `rows`. They ascend, and are padded in a queued run.
  std::shared_ptr<const conv::Sites> sites;
};

}  // namespace skerry::maps
