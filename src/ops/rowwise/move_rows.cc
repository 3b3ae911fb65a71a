// One source for both platforms.
#include "ops/rowwise/move_rows.h"

#include "base/math.h"
#include "ops/conv/strip.h"
#include "skerry/runtime/for_range.h"

namespace skerry::rowwise {
namespace {

template <class Word, int kWidth>
struct MoveStrip {
  SKERRY_HOST_DEVICE void operator()(int64_t i) const {
    const conv::Strip<kWidth> strip(i, columns);
    const int64_t listed = rows[strip.item];
    Word* const out = to + (gathers ? strip.item : listed) * to_stride + strip.first;
    if (listed < 0) {
      for (int64_t c = 0; c < strip.width; ++c) out[c] = 0;
      return;
    }
    const Word* const in = from + (gathers ? listed : strip.item) * from_stride + strip.first;
    for (int64_t c = 0; c < strip.width; ++c) out[c] = in[c];
  }

  const Word* from;
  int64_t from_stride;
  Word* to;
  int64_t to_stride;
  const int32_t* rows;
  int64_t columns;
  bool gathers;
};

void move_rows(const Context& context, const Tensor& from, const int32_t* rows, const Tensor& to,
               bool gathers) {
  constexpr int64_t kElementsPerPiece = 16384;
  const int64_t columns = to.shape()[1];
  const auto move = [&]<class Word>(Word /*of_that_size*/) {
    conv::visit_strip(context, [&]<int kWidth>() {
      const int64_t strips = conv::Strip<kWidth>::count(columns);
      for_range(
          context.stream(),
          {(gathers ? to : from).shape()[0] * strips, "move rows",
           ceil_div(kElementsPerPiece * strips, columns)},
          MoveStrip<Word, kWidth>{static_cast<const Word*>(from.raw_data()), from.strides()[0],
                                  static_cast<Word*>(to.mutable_raw_data()), to.strides()[0], rows,
                                  columns, gathers});
    });
  };
  const int64_t bytes = itemsize(to.dtype());
  if (bytes == 1) move(uint8_t{});
  if (bytes == 2) move(uint16_t{});
  if (bytes == 4) move(uint32_t{});
  if (bytes == 8) move(uint64_t{});
}

}  // namespace

void gather_rows(const Context& context, const Tensor& from, const int32_t* rows,
                 const Tensor& to) {
  move_rows(context, from, rows, to, true);
}

void scatter_rows(const Context& context, const Tensor& from, const int32_t* rows,
                  const Tensor& to) {
  move_rows(context, from, rows, to, false);
}

Tensor taken_rows(const Context& context, const Tensor& from, BufferView<const int32_t> rows) {
  Tensor taken = Tensor::empty(context, {rows.size(), from.shape()[1]}, from.dtype());
  gather_rows(context, from, rows.data(), taken);
  return taken;
}

}  // namespace skerry::rowwise
