// The mean and the variance of each column, from those of bands of rows. The bands are fixed by the
// shape, so it does not matter who measures which.
#pragma once

#include <cstdint>

#include "skerry/runtime/buffer.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::conv {

class Moments {
 public:
  static constexpr int64_t kBandRows = 128;

  /// `matrix` has dense rows, which are taken in the order of `rows` unless that is null.
  Moments(const Context& context, const Tensor& matrix, const int32_t* rows);

  /// Queues the work on all bands.
  void measure() const;

  /// Does that on whole bands in the calling thread, on the CPU.
  void measure(int64_t first_row, int64_t rows, int64_t first_column, int64_t columns) const;

  /// [2, columns] in the sums' dtype.
  Tensor finish() const;

 private:
  const Context& context_;
  Tensor matrix_;
  const int32_t* rows_;
  Tensor bands_;  // float64 [bands, 2, columns]: the mean, and the sum of squares about it.
};

}  // namespace skerry::conv
