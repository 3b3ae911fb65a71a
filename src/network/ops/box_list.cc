#include "network/ops/box_list.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "network/run/setup.h"
#include "ops/primitives.h"
#include "skerry/dense/copy.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry::nn {
namespace {

constexpr std::array kBoxDtypes{DType::kFloat32, DType::kFloat32, DType::kInt64, DType::kInt64};

/// `sums` is the scan of the flags.
struct ListFlagged {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* sums, int32_t* places) const {
    if (sums[i + 1] != sums[i] && sums[i] < size) places[sums[i]] = static_cast<int32_t>(i);
  }

  int64_t size;
};

/// Gives padding its place and key, and the status the list's length.
struct PadList {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* length, int32_t* places,
                                     uint64_t* keys) const {
    if (i == size) {
      *count = *length;
      return;
    }
    keys[i] = i < *length ? i : kNone;
    if (i >= *length) places[i] = -1;
  }

  int64_t size;
  int64_t* count;
};

struct FlagWithinLimit {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* ranks, int32_t* flags) const {
    const bool is_box = i < size && ranks[i] != kNone;
    flags[i] = is_box && (i < limit || ranks[i - limit] >> 32 != ranks[i] >> 32) ? 1 : 0;
  }

  int64_t size;
  int64_t limit;
};

struct TakeBox {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* places, const int32_t* rows) const {
    const int64_t row = places[i] < 0 ? -1 : rows[places[i]];
    for (int64_t j = 0; j < to.width; ++j)
      to.boxes[i * to.width + j] = row < 0 ? 0 : from.box(row)[j];
    to.scores[i] = row < 0 ? 0 : from.scores[row];
    to.labels[i] = row < 0 ? 0 : from.labels[row];
    to.items[i] = row < 0 ? -1 : from.items[row];
  }

  BoxRows from;
  BoxRows to;
};

}  // namespace

std::vector<double> read_by_label(Attributes& attributes, const char* key,
                                  std::optional<double> fallback) {
  if (fallback && !attributes.has(key)) return {*fallback};
  std::vector<double> values = attributes.numbers(key);
  if (values.empty()) fail(attributes.where, "'{}' must have a number, or one for each label", key);
  return values;
}

Tensor upload_table(const Setup& setup, const std::vector<double>& values) {
  return Tensor::from_values(setup.context, values, {std::ssize(values)});
}

void check_column(const Operands& operands, size_t operand, ValueId domain, DType dtype) {
  const RowsType& column = operands.rows(operand);
  if (column.dtype != dtype || column.channels != 1)
    operands.fail("its input {} must be one channel of {}", operand, name_of(dtype));
  operands.check_on(operand, domain);
}

const RowsType& codes_at_candidates(const Operands& operands, size_t operand) {
  operands.check_on(operand, operands.target(0));
  if (operands.sites_of(operand).axes() != 2)
    operands.fail("its input {} must be on sites with 2 axes", operand);
  return operands.features(operand);
}

Tensor in_float32(const Frame& frame, size_t operand) {
  const Tensor& x = frame.tensor(operand);
  return x.dtype() == DType::kFloat32 ? x : astype(frame.context(), x, DType::kFloat32);
}

Tensor cells_under(const Frame& frame, size_t operand) {
  return astype(frame.context(), frame.level(operand).side.coords, DType::kInt64);
}

Reach picking_reach(const ReachQuery& query) {
  return {.span = {},
          .pitch = query[0].pitch,
          .obstacle = fmt::format("'{}' picks among all of a scan's boxes", query.step)};
}

Buffer<int32_t> give_list(Frame& frame, size_t result, int64_t batch_size, Buffer<int32_t> flags,
                          int64_t most) {
  const Context& context = frame.context();
  const int64_t count = flags.size() - 1;
  exclusive_scan(context, flags);
  const conv::Room room = frame.room(result);
  const bool is_padded = room.count != nullptr;
  Level list{is_padded ? std::min({count, most, room.capacity})
                       : read_element(context, flags.view(), count),
             {},
             batch_size};
  Buffer<int32_t> places(context, list.rows);
  for_range(context.stream(), {count, "list boxes"}, ListFlagged{list.rows}, flags.const_view(),
            places.view());
  if (is_padded) {
    // Outputs are sealed by these keys, as those on sites are.
    conv::Sites entries{{context, list.rows}, {}, batch_size, true};
    for_range(context.stream(), {list.rows + 1, "pad boxes"}, PadList{list.rows, room.count},
              flags.const_view().subview(count, 1), places.view(), entries.keys.view());
    list.side.sites = std::make_shared<conv::Sites>(std::move(entries));
  }
  frame.give(std::move(list), result);
  return places;
}

Types JoinedBoxes::result_types(const Operands& operands) {
  const int64_t width = operands.rows(0).channels;
  if (operands.size() % 4 != 0)
    operands.fail("its inputs must come in fours: boxes, scores, labels and items");
  for (size_t first = 0; first < operands.size(); first += 4) {
    const RowsType& own = operands.rows(first);
    if (own.dtype != DType::kFloat32 || own.channels != width || width < boxes::kBoxColumns ||
        !std::holds_alternative<ListType>(operands.type_of(own.on))) {
      operands.fail("its input {} must be a list of decoded boxes, as wide as the first", first);
    }
    for (size_t i = 1; i < 4; ++i) check_column(operands, first + i, own.on, kBoxDtypes[i]);
  }
  Types types{ListType{}};
  for (size_t i = 0; i < 4; ++i)
    types.emplace_back(RowsType{operands.result(0), i == 0 ? width : 1, kBoxDtypes[i]});
  return types;
}

JoinedBoxes::JoinedBoxes(Frame& frame) : frame_(frame) {
  int64_t total = 0;
  for (size_t first = 0; first < frame.size(); first += 4) {
    total += frame.level(first).rows;
    batch_size_ = std::max(batch_size_, frame.level(first).batch_size);
  }
  if (total >= INT32_MAX || batch_size_ > kMaxBoxItems) {
    fail(frame.where(), "the limits are {} boxes and {} batch items, got {} and {}", INT32_MAX - 1,
         kMaxBoxItems, total, batch_size_);
  }
  for (size_t column = 0; column < 4; ++column) {
    Tensor& all = columns_[column] = frame.tensor(column);
    if (frame.size() == 4) continue;
    all = Tensor::empty(frame.context(), {total, all.shape()[1]}, all.dtype());
    int64_t start = 0;
    for (size_t operand = column; operand < frame.size(); operand += 4) {
      const Tensor& part = frame.tensor(operand);
      copy_to(frame.context(), part, all.slice(0, {start, start + part.shape()[0]}));
      start += part.shape()[0];
    }
  }
}

BoxRows JoinedBoxes::rows_of(const Columns& columns) const {
  return {columns[0].mutable_data<float>(),
          columns[1].mutable_data<float>(),
          columns[2].mutable_data<int64_t>(),
          columns[3].mutable_data<int64_t>(),
          columns[0].shape()[1],
          batch_size_};
}

void JoinedBoxes::give_best(Buffer<uint64_t> ranks, Buffer<int32_t> rows, int64_t limit) const {
  const Context& context = frame_.context();
  const auto last_item = static_cast<uint64_t>(std::max<int64_t>(batch_size_ - 1, 0));
  sort_by_key(context, ranks, rows, 32 + static_cast<int>(std::bit_width(last_item)));
  Buffer<int32_t> flags(context, size() + 1);
  for_range(context.stream(), {flags.size(), "limit boxes"}, FlagWithinLimit{size(), limit},
            ranks.const_view(), flags.view());
  const Buffer<int32_t> places =
      give_list(frame_, 0, batch_size_, std::move(flags), std::min(limit, size()) * batch_size_);
  Columns best;
  for (size_t i = 0; i < 4; ++i) {
    best[i] = Tensor::empty(context, {places.size(), columns_[i].shape()[1]}, kBoxDtypes[i]);
    frame_.give(best[i], 1 + i);
  }
  for_range(context.stream(), {places.size(), "take boxes"},
            TakeBox{rows_of(columns_), rows_of(best)}, places.view(), rows.const_view());
}

}  // namespace skerry::nn
