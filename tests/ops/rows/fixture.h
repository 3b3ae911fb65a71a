#pragma once

#include <functional>

#include "reference/rows.h"
#include "skerry/rows/selected_rows.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/values.h"

namespace skerry::testing {

using ::testing::DoubleNear;
using ::testing::ElementsAre;

class RowsFixture : public OnDevice {
 protected:
  Tensor ids(const Dims& values) const {
    return upload_indices(context, values, {std::ssize(values)}, DType::kInt64);
  }

  Dims random_ids(int64_t count, int64_t limit) {
    Dims values(count);
    // Skewed, so that some repeat often and some never come.
    for (int64_t& id : values) id = random_int(random, 0, random_int(random, 0, limit - 1));
    return values;
  }

  /// A matrix with one of the odd layouts, or with none.
  Tensor matrix(const Values& values, const Dims& shape, DType dtype) {
    const Tensor plain = upload(context, values, shape, dtype);
    const int64_t layout = random_int(random, 0, std::ssize(kOddLayouts) + 1);
    return layout < std::ssize(kOddLayouts) ? relaid(context, plain, kOddLayouts[layout]) : plain;
  }

  /// Calls `body(dtype, width)` for each SIMD target and dtype, with widths on both sides of a
  /// vector and of a block of them.
  void for_each_format(const std::function<void(DType, int64_t)>& body) {
    for_each_simd_target(device, [&] {
      for (const DType dtype : kRealDtypes) {
        for (const int64_t width :
             {random_int(random, 1, 7), int64_t{64}, random_int(random, 129, 150)}) {
          SCOPED_TRACE(::testing::Message() << name_of(dtype) << ", width " << width);
          body(dtype, width);
        }
      }
    });
  }

  static void expect_rows(const SelectedRows& result, const reference::RowMap& expected) {
    EXPECT_TRUE(result.is_merged());
    EXPECT_EQ(download_indices(result.rows()), expected.row_numbers());
    EXPECT_TRUE(is_close(result.values(), expected.values()));
  }

  Random random{7};
};

/// For the contracts' worked examples, which have six decimals.
inline auto printed_as(const Values& expected) {
  return ::testing::Pointwise(DoubleNear(1e-6), expected);
}

}  // namespace skerry::testing
