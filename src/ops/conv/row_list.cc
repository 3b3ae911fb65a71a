#include "ops/conv/row_list.h"

#include <algorithm>
#include <bit>

#include "base/check.h"
#include "base/real.h"
#include "ops/primitives.h"
#include "skerry/conv/rulebook.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry::conv {
namespace {

/// A call takes a run of entries, so that an ascending list does not fight over the maximum.
template <class Index>
struct Narrow {
  SKERRY_HOST_DEVICE void operator()(int64_t piece, int32_t* rows,
                                     RowList::Verdict* verdict) const {
    uint64_t end = 0;
    for (int64_t i = piece * run; i < count && i < (piece + 1) * run; ++i) {
      const bool inside = given[i] >= 0 && given[i] < height;
      if (!inside) lower_to(&verdict->first_outside, i);
      rows[i] = inside ? static_cast<int32_t>(given[i]) : 0;
      end = end > uint64_t(rows[i]) ? end : uint64_t(rows[i]) + 1;
    }
    lower_to(&verdict->not_end, ~end);
  }

  const Index* given;
  int64_t count;
  int64_t height;
  int64_t run;
};

struct Widen {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* rows, uint64_t* keys) const {
    keys[i] = rows[i];
  }
};

struct FindRepeatedRow {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys,
                                     RowList::Verdict* verdict) const {
    if (keys[i] == keys[i + 1]) lower_to(&verdict->lowest_repeated, keys[i]);
  }
};

/// By bytes, since the matrix may be unaligned.
template <int kBytes>
struct MoveElement {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* rows) const {
    const int64_t spread = rows[i / columns] * row_stride + i % columns * column_stride;
    memcpy(to + (scatters ? spread : i) * kBytes, from + (scatters ? i : spread) * kBytes, kBytes);
  }

  const char* from;
  char* to;
  bool scatters;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
};

void move_rows(const Context& context, const Tensor& from, const Tensor& to, const Tensor& rows,
               bool scatters) {
  const Tensor& matrix = scatters ? to : from;
  const int64_t columns = matrix.shape()[1];
  const TensorOperation operation(context.stream(), "gather_gemm_scatter", {&from}, {&to});
  visit_real(matrix.dtype(), [&]<class T>() {
    for_range(context.stream(), {rows.size() * columns, "move rows"},
              MoveElement<sizeof(T)>{static_cast<const char*>(from.raw_data()),
                                     static_cast<char*>(to.mutable_raw_data()), scatters, columns,
                                     matrix.strides()[0], matrix.strides()[1]},
              rows.view<const int32_t>());
  });
}

}  // namespace

RowList::RowList(std::string_view op, const Context& context, std::string_view name,
                 const Tensor& rows, int64_t height, bool must_be_distinct)
    : op_(op),
      context_(context),
      name_(name),
      given_(packed(context, rows)),
      height_(std::min(height, kMaxRows)),
      rows_(Tensor::empty(context, rows.shape(), DType::kInt32)),
      verdict_(new_verdict<Verdict>(context)) {
  const Stream& stream = context.stream();
  const int64_t count = rows.size();
  const TensorOperation operation(stream, op, {&given_}, {});
  const int64_t run = context.device() == cpu() ? kIndexGrain : 4;
  visit_dtype<int32_t, int64_t>(rows.dtype(), [&]<class Index>() {
    for_range(stream, {(count + run - 1) / run, op, 4},
              Narrow<Index>{given_.data<Index>(), count, height_, run}, rows_.view<int32_t>(),
              verdict_.view());
  });
  if (!must_be_distinct || count < 2) return;
  // By sorting and not by a table of the rows, so that the cost follows the list.
  Buffer<uint64_t> keys(context, count);
  Buffer<int32_t> no_values;
  for_range(stream, {count, op}, Widen{}, rows_.view<const int32_t>(), keys.view());
  sort_by_key(context, keys, no_values, std::bit_width(static_cast<uint64_t>(height_)));
  for_range(stream, {count - 1, op}, FindRepeatedRow{}, keys.const_view(), verdict_.view());
}

Tensor RowList::checked() {
  const Verdict verdict = read_element(context_, verdict_.view());
  if (verdict.first_outside != kNone) {
    const int64_t value = visit_dtype<int32_t, int64_t>(given_.dtype(), [&]<class Index>() {
      return int64_t{read_element(context_, given_.view<const Index>(), verdict.first_outside)};
    });
    fail<IndexError>(op_, "{}[{}] is {}, but must be at least 0 and below {}", name_,
                     verdict.first_outside, value, height_);
  }
  if (verdict.lowest_repeated != kNone) {
    fail(op_, "{} must be distinct, but has {} more than once", name_, verdict.lowest_repeated);
  }
  end_ = static_cast<int64_t>(~verdict.not_end);
  return rows_;
}

Tensor gather_rows(const Context& context, const Tensor& matrix, const Tensor& rows) {
  Tensor listed = Tensor::empty(context, {rows.size(), matrix.shape()[1]}, matrix.dtype());
  move_rows(context, matrix, listed, rows, /*scatters=*/false);
  return listed;
}

void scatter_rows(const Context& context, const Tensor& listed, const Tensor& rows,
                  const Tensor& matrix) {
  move_rows(context, listed, matrix, rows, /*scatters=*/true);
}

}  // namespace skerry::conv
