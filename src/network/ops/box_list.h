// What the steps from a detector's scores to its boxes share.
//
// Their results are rows on a list. A queued run pads it, and the item of padding is -1.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "network/graph/op.h"
#include "network/run/frame.h"
#include "ops/boxes/suppress.h"

namespace skerry::nn {

// A sort key holds both beside a score.
inline constexpr int64_t kMaxBoxItems = 1 << 15;
inline constexpr int64_t kMaxBoxLabels = 1 << 16;

/// A setting for each label, or one for all, as kernels see it.
struct ByLabel {
  SKERRY_HOST_DEVICE bool covers(int64_t label) const {
    return size == 1 || (label >= 0 && label < size);
  }
  SKERRY_HOST_DEVICE double operator[](int64_t label) const { return values[size > 1 ? label : 0]; }

  static ByLabel of(const Tensor& table) { return {table.data<double>(), table.size()}; }

  const double* values;
  int64_t size;
};

/// A list that is not empty. A field that is absent gives `fallback`, if there is one.
std::vector<double> read_by_label(Attributes& attributes, const char* key,
                                  std::optional<double> fallback = {});

/// float64, on the device.
Tensor upload_table(const Setup& setup, const std::vector<double>& values);

/// Throws unless the operand is one channel of `dtype` on `domain`.
void check_column(const Operands& operands, size_t operand, ValueId domain, DType dtype);

/// Throws unless the operand is features on the 2-axis sites that the index, operand 0, names.
const RowsType& codes_at_candidates(const Operands& operands, size_t operand);

/// An operand's features in float32, whatever the precision.
Tensor in_float32(const Frame& frame, size_t operand);

/// int64: the item, y and x of each site that an operand is on.
Tensor cells_under(const Frame& frame, size_t operand);

/// No span bounds a choice among all of an item's cells.
Reach picking_reach(const ReachQuery& query);

/// Gives a list with an entry for each 1 among `flags`, which end with a spare 0, and returns their
/// places, or -1 for padding. There are at most `most`. Waits, unless the run is queued.
Buffer<int32_t> give_list(Frame& frame, size_t result, int64_t batch_size, Buffer<int32_t> flags,
                          int64_t most);

/// `JoinedBoxes` for kernels.
struct BoxRows {
  /// Whether the row is no padding, and holds numbers.
  SKERRY_HOST_DEVICE bool is_valid(int64_t row) const {
    return items[row] >= 0 && items[row] < batch_size && labels[row] >= 0 &&
           labels[row] < kMaxBoxLabels && scores[row] == scores[row] &&
           boxes::are_finite(box(row), width);
  }
  SKERRY_HOST_DEVICE const float* box(int64_t row) const { return boxes + row * width; }

  /// It ascends by item, and then as the score falls.
  SKERRY_HOST_DEVICE uint64_t rank(int64_t row) const {
    return static_cast<uint64_t>(items[row]) << 32 | boxes::best_first(scores[row]);
  }

  float* boxes;
  float* scores;
  int64_t* labels;
  int64_t* items;
  int64_t width;
  int64_t batch_size;
};

/// A step's operands, one after another. They come in fours: boxes, scores, labels and items.
class JoinedBoxes {
 public:
  /// Checks the operands. The results are a list, and the same four on it.
  static Types result_types(const Operands& operands);

  explicit JoinedBoxes(Frame& frame);

  int64_t size() const { return columns_[0].shape()[0]; }
  BoxRows rows() const { return rows_of(columns_); }

  /// Gives the step's results: `rows` in the order of their `BoxRows::rank`, at most `limit` for
  /// each item. Those whose rank is `kNone` are left out.
  void give_best(Buffer<uint64_t> ranks, Buffer<int32_t> rows, int64_t limit) const;

 private:
  using Columns = std::array<Tensor, 4>;

  BoxRows rows_of(const Columns& columns) const;

  Frame& frame_;
  Columns columns_;
  int64_t batch_size_ = 0;
};

}  // namespace skerry::nn
