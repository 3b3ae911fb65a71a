// What a matrix of codes cannot hold: the values beyond their range, and those that are not finite.
// Every kernel that writes codes puts these here in float32, and every reader adds them back. So
// nothing is clipped, and the cost follows the number of such values.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/bisect.h"
#include "base/codes.h"
#include "skerry/runtime/buffer.h"
#include "skerry/runtime/context.h"

namespace skerry::conv {

/// A GPU cannot grow a list without a wait, so there each element has a place for its excess. Only
/// those whose code is at an end of its range are written or read.
struct OverflowView {
  template <class Code>
  SKERRY_HOST_DEVICE static bool may_exceed(Code code) {
    return code == kHighestCode<Code> || (std::is_signed_v<Code> && code == kLowestCode<Code>);
  }

  template <class Code>
  SKERRY_HOST_DEVICE float excess_at(Code code, int64_t row, int64_t column) const {
    return may_exceed(code) ? amounts[row * stride + column] : 0;
  }

  template <class Code>
  SKERRY_HOST_DEVICE float value_at(Code code, int64_t row, int64_t column) const {
    return static_cast<float>(code) + excess_at(code, row, column);
  }

  /// Returns the value's code.
  template <class Code>
  SKERRY_HOST_DEVICE Code encode(float value, int64_t row, int64_t column) const {
    const Code code = to_code<Code>(value);
    if (may_exceed(code)) amounts[row * stride + column] = excess_of<Code>(value);
    if (!fits_code<Code>(value)) marks[row] = 1;
    return code;
  }

  float* amounts = nullptr;
  int64_t stride = 0;
  uint8_t* marks = nullptr;  ///< For each row: 0 if it has no excess.
};

/// Copies share their contents, as tensors do. On the CPU the stream must be inline.
class Overflow {
 public:
  /// For a new matrix, which has no excess yet.
  Overflow(const Context& context, int64_t rows, int64_t columns);

  /// That of some of the matrix's columns.
  Overflow columns(int64_t first, int64_t count) const;

  /// On the CPU, by row and then by column.
  std::vector<Excess> list() const;

  /// On the CPU, after all elements have been written. The parts may be in any order.
  void assign(std::span<const std::vector<Excess>> parts) const;

  /// On a GPU.
  OverflowView view() const;

 private:
  struct Contents {
    int64_t width;
    std::vector<Excess> list = {};
    Buffer<float> amounts = {};
    Buffer<uint8_t> marks = {};
  };

  bool covers(const Excess& excess) const {
    return excess.column >= first_ && excess.column < first_ + count_;
  }

  std::shared_ptr<Contents> contents_;
  int64_t first_ = 0;
  int64_t count_;
};

inline OverflowView overflow_view(const std::optional<Overflow>& overflow) {
  return overflow ? overflow->view() : OverflowView{};
}

inline std::vector<Excess> excess_in(const std::optional<Overflow>& overflow) {
  return overflow ? overflow->list() : std::vector<Excess>();
}

/// The part of a list that is in rows from `first` up to `end`.
inline std::span<const Excess> in_rows(std::span<const Excess> list, int64_t first, int64_t end) {
  const auto from = [&](int64_t row) {
    return bisect(list.data(), list.data() + list.size(),
                  [row](const Excess& e) { return e.row < row; });
  };
  return {from(first), from(end)};
}

}  // namespace skerry::conv
