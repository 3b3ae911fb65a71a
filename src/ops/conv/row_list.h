// A caller's list of row numbers, on either platform.
#pragma once

#include <cstdint>
#include <string_view>

#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry::conv {

/// Construction queues the check, so that several lists share one wait.
class RowList {
 public:
  /// `rows` is an int32 or int64 vector, whose entries must be below `height`.
  RowList(std::string_view op, const Context& context, std::string_view name, const Tensor& rows,
          int64_t height, bool must_be_distinct);

  /// Waits for the verdict, and throws if it is bad. Returns a packed int32 copy of the list.
  Tensor checked();

  /// One more than the highest entry. Call `checked` first.
  int64_t end() const { return end_; }

  struct Verdict {
    uint64_t first_outside;
    uint64_t lowest_repeated;
    uint64_t not_end;  ///< The complement, which turns a maximum into a minimum.
  };

 private:
  std::string_view op_;
  Context context_;
  std::string_view name_;
  Tensor given_;
  int64_t height_;
  Tensor rows_;
  Buffer<Verdict> verdict_;
  int64_t end_ = 0;
};

// These take a checked list, and a `matrix` of any layout. `listed` is packed.
Tensor gather_rows(const Context& context, const Tensor& matrix, const Tensor& rows);
void scatter_rows(const Context& context, const Tensor& listed, const Tensor& rows,
                  const Tensor& matrix);

}  // namespace skerry::conv
