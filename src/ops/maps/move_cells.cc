// One source for both platforms.
#include "ops/maps/move_cells.h"

#include "base/math.h"
#include "ops/conv/strip.h"
#include "ops/primitives.h"
#include "skerry/runtime/for_range.h"

namespace skerry::maps {
namespace {

template <class Word, int kWidth>
struct ClearStrip {
  SKERRY_HOST_DEVICE void operator()(int64_t i) const {
    const conv::Strip<kWidth> strip(i, columns);
    Word* const out = to + strip.item * stride + strip.first;
    for (int64_t c = 0; c < strip.width; ++c) out[c] = 0;
  }

  Word* to;
  int64_t stride;
  int64_t columns;
};

template <class Word, int kWidth>
struct WriteStrip {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys) const {
    const conv::Strip<kWidth> strip(i, columns);
    const uint64_t key = keys[strip.item];
    if (key == kNone || (strip.item > 0 && key == keys[strip.item - 1])) return;
    int64_t layer = 0;
    const int64_t row = rows[projection.cell_of(key, layer)];
    const Word* const in = from + strip.item * from_stride + strip.first;
    Word* const out = to + row * to_stride + strip.first * depth + layer;
    for (int64_t c = 0; c < strip.width; ++c) out[c * depth] = in[c];
  }

  Projection projection;
  const int32_t* rows;
  const Word* from;
  int64_t from_stride;
  Word* to;
  int64_t to_stride;
  int64_t columns;
  int64_t depth;
};

struct FindOnMap {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, int32_t* rows) const {
    const auto key = static_cast<int64_t>(keys[i]);
    const int64_t area = int64_t{cells.height} * cells.width;
    rows[i] = keys[i] == kNone ? -1 : cells.line(key / area + first_item, 0)[key % area];
  }

  CellView cells;
  int64_t first_item;
};

struct FindAmongSites {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, int32_t* rows) const {
    rows[i] = keys[i] == kNone ? -1 : sites.find(keys[i]);
  }

  conv::SiteView sites;
};

}  // namespace

void write_to_map(const Context& context, const Tensor& features, const conv::Sites& sites,
                  const Projection& projection, const Cells& cells, const Tensor& out) {
  const auto write = [&]<class Word>(Word /*of_that_size*/) {
    conv::visit_strip(context, [&]<int kWidth>() {
      const auto strips_of = [](const Tensor& matrix) {
        return Range{matrix.shape()[0] * conv::Strip<kWidth>::count(matrix.shape()[1]), "to map",
                     ceil_div(Range::kDefaultGrain, kWidth)};
      };
      auto* const to = static_cast<Word*>(out.mutable_raw_data());
      for_range(context.stream(), strips_of(out),
                ClearStrip<Word, kWidth>{to, out.strides()[0], out.shape()[1]});
      if (features.size() == 0) return;
      for_range(context.stream(), strips_of(features),
                WriteStrip<Word, kWidth>{projection, cells.view().line(0, 0),
                                         static_cast<const Word*>(features.raw_data()),
                                         features.strides()[0], to, out.strides()[0],
                                         features.shape()[1], projection.depth()},
                sites.keys.view());
    });
  };
  const int64_t bytes = itemsize(out.dtype());
  if (bytes == 2) write(uint16_t{});
  if (bytes == 4) write(uint32_t{});
  if (bytes == 8) write(uint64_t{});
}

Buffer<int32_t> rows_at(const Context& context, const Cells& cells, const conv::Sites& wanted,
                        bool is_map) {
  Buffer<int32_t> rows(context, wanted.size());
  for_range(context.stream(), {wanted.size(), "find rows", kIndexGrain},
            FindOnMap{cells.view(), is_map ? -1 : 0}, wanted.keys.view(), rows.view());
  return rows;
}

Buffer<int32_t> rows_at(const Context& context, const conv::Sites& sites,
                        const conv::Sites& wanted) {
  Buffer<int32_t> rows(context, wanted.size());
  for_range(context.stream(), {wanted.size(), "find rows", kIndexGrain},
            FindAmongSites{conv::SiteView::of(sites)}, wanted.keys.view(), rows.view());
  return rows;
}

}  // namespace skerry::maps
