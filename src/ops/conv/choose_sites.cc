// One source for both platforms.
#include "ops/conv/choose_sites.h"

#include <cmath>

#include "base/check.h"
#include "base/visit_dtype.h"
#include "ops/conv/lattice.h"
#include "skerry/runtime/for_range.h"

namespace skerry::conv {
namespace {

/// The entry past the last row gets no mark, so that the scan leaves the total there.
struct MarkChosen {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const bool* mask, int32_t* marks) const {
    marks[i] = i < count && mask[i] && (keys == nullptr || keys[i] != kNone) ? 1 : 0;
  }

  int64_t count;
  const uint64_t* keys;
};

struct ListChosen {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* places, int32_t* rows) const {
    if (i == count) {
      if (total != nullptr) *total = places[i];
    } else if (places[i] != places[i + 1]) {
      rows[places[i]] = static_cast<int32_t>(i);
    }
  }

  int64_t count;
  int64_t* total;
};

struct TakeKey {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* rows, uint64_t* keys) const {
    keys[i] = rows[i] < 0 ? kNone : all[rows[i]];
  }

  const uint64_t* all;
};

template <class Index>
struct MarkPadding {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* rows, Index* coords) const {
    if (rows[i / columns] < 0) coords[i] = -1;
  }

  int64_t columns;
};

/// Marks each row's number, or with `ranks` reads the scan of those marks.
struct RankRow {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* rows, int32_t* places) const {
    const int32_t number = rows[i] >= 0 && order != nullptr ? order[rows[i]] : rows[i];
    if (ranks != nullptr) {
      ranks[i] = number < 0 ? static_cast<int32_t>(i) : places[number];
    } else if (number >= 0) {
      places[number] = 1;
    }
  }

  const int32_t* order;
  int32_t* ranks;
};

struct FindCell {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const double* points, int32_t* cells,
                                     uint64_t* first_bad) const {
    const auto column = static_cast<int>(i % columns);
    const auto step = static_cast<double>(stride[column]);
    const double cell = column == 0 ? std::rint(points[i]) : std::floor(points[i] / step) * step;
    const bool fits = std::abs(cell) < 0x1p31;
    cells[i] = fits ? static_cast<int32_t>(cell) : 0;
    if (!fits) lower_to(first_bad, i / columns);
  }

  int64_t columns;
  PerColumn stride;
};

template <class Index>
struct FindOutOfRange {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const Index* indices, uint64_t* first) const {
    if (indices[i] < 0 || indices[i] >= limit) lower_to(first, i);
  }

  int64_t limit;
};

}  // namespace

Tensor kept_rows(const Context& context, const Tensor& mask, const Sites* padded,
                 const Room& room) {
  const int64_t count = mask.size();
  const Range with_total{count + 1, "keep rows"};
  Buffer<int32_t> places(context, count + 1);
  for_range(context.stream(), with_total,
            MarkChosen{count, padded != nullptr ? padded->keys.data() : nullptr},
            mask.view<const bool>(), places.view());
  exclusive_scan(context, places);
  const int64_t kept = padded != nullptr ? count : read_element(context, places.view(), count);
  Tensor rows = Tensor::empty(context, {kept, 1}, DType::kInt32);
  if (padded != nullptr) fill8_async(context.stream(), rows.view<int32_t>(), 0xff);
  for_range(context.stream(), with_total, ListChosen{count, room.count}, places.const_view(),
            rows.view<int32_t>());
  return rows;
}

Sites sites_at(const Context& context, const Sites& sites, const Tensor& rows) {
  Sites kept{{context, rows.size()}, {}, sites.batches, sites.is_padded};
  for_range(context.stream(), {rows.size(), "keep sites"}, TakeKey{sites.keys.data()},
            rows.view<const int32_t>(), kept.keys.view());
  if (sites.rows.size() > 0) {
    // Sites may repeat, and then rows are numbered 0, 1, 2 and so on.
    kept.rows = Buffer<int32_t>(context, rows.size());
    copy_async(context.stream(), sites.rows.subview(0, rows.size()), kept.rows);
  }
  return kept;
}

void mark_padding(const Context& context, const Tensor& rows, const Tensor& coords) {
  visit_dtype<int32_t, int64_t>(coords.dtype(), [&]<class Index>() {
    for_range(context.stream(), {coords.size(), "mark padding"},
              MarkPadding<Index>{coords.shape()[1]}, rows.view<const int32_t>(),
              coords.view<Index>());
  });
}

Buffer<int32_t> rank_rows(const Context& context, const Tensor& rows, const int32_t* order,
                          int64_t limit) {
  const Range each_row{rows.size(), "rank rows"};
  auto places = Buffer<int32_t>::zeros(context, limit);
  Buffer<int32_t> ranks(context, rows.size());
  for_range(context.stream(), each_row, RankRow{order, nullptr}, rows.view<const int32_t>(),
            places.view());
  exclusive_scan(context, places);
  for_range(context.stream(), each_row, RankRow{order, ranks.data()}, rows.view<const int32_t>(),
            places.view());
  return ranks;
}

Tensor cells_of(std::string_view op, const Context& context, const Tensor& points,
                const Dims& stride) {
  const auto columns = static_cast<int>(points.shape()[1]);
  Tensor cells = Tensor::empty(context, points.shape(), DType::kInt32);
  auto first_bad = new_verdict<uint64_t>(context);
  for_range(context.stream(), {cells.size(), op},
            FindCell{columns, PerColumn::checked(op, "stride", stride, columns, 1)},
            points.view<const double>(), cells.view<int32_t>(), first_bad.view());
  if (const uint64_t row = read_element(context, first_bad.view()); row != kNone)
    fail(op, "the coordinates of point {} must be finite and fit int32", row);
  return cells;
}

int64_t first_out_of_range(const Context& context, const Tensor& indices, int64_t limit) {
  auto first = new_verdict<uint64_t>(context);
  visit_dtype<int32_t, int64_t>(indices.dtype(), [&]<class Index>() {
    for_range(context.stream(), {indices.size(), "check indices"}, FindOutOfRange<Index>{limit},
              indices.view<const Index>(), first.view());
  });
  return static_cast<int64_t>(read_element(context, first.view()));
}

}  // namespace skerry::conv
