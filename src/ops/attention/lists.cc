#include "ops/attention/lists.h"

#include <cstdlib>

#include "base/math.h"
#include "base/real.h"

namespace skerry::attention {

void walk_lists(std::string_view name, const Context& context, const Plan& plan, Lines lines,
                ListOp op, const ListProduct& product) {
  const Layout& layout = plan.layout(context, lines, Engines::kListsOnly);
  const int64_t slices = product.slices.count();
  const Tensor pieces =
      Tensor::empty(context, {op < ListOp::kDots ? slices : 0, layout.most_pieces, product.width},
                    sum_dtype(product.dtype));
  const Vectors& gathered = product.by_neighbour;
  ListWalk walk{
      .product = product,
      .layout = layout,
      .run = context.device() == cpu() ? 32 : 1,
      .heads_are_within_rows = std::abs(gathered.head_stride) < std::abs(gathered.row_stride),
      .is_in_order = lines == Lines::kRows && plan.members == 1 && layout.order.entries == nullptr,
      .takes_pieces = true,
      .pieces = pieces.mutable_raw_data()};
  const auto queue = [&](int64_t items, int64_t rows) {
    if (items == 0) return;
    const gather::Work work{name, product.dtype, items, product.width, rows};
    visit_platform(context, [&](auto on) { launch(on, context, work, op, walk); });
  };
  queue(slices * layout.most_pieces, plan.nnz);
  walk.takes_pieces = false;
  queue(slices * ceil_div(layout.lines, walk.run), walk.run * (1 + plan.nnz / layout.lines));
}

}  // namespace skerry::attention
