// The sites where a mask is true, and the index by which features follow them.
#include <utility>

#include "network/graph/op.h"
#include "network/run/frame.h"
#include "ops/conv/choose_sites.h"
#include "ops/rowwise/move_rows.h"

namespace skerry::nn {
namespace {

class Prune final : public Op {
 public:
  explicit Prune(Attributes& /*attributes*/) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    const RowsType& mask = operands.rows(0);
    if (mask.dtype != DType::kBool || mask.channels != 1)
      operands.fail("its input must be one bool for each site");
    const SitesType& from = operands.sites_of(0);
    return {SitesType{from.shape, from.past_edge}, RowsType::index(operands.result(0), mask.on)};
  }

  Reach reach(const ReachQuery& query) const override { return query.joined(); }
  Kernel prepare(const Setup& /*setup*/) const override { return run; }

 private:
  static void run(Frame& frame) {
    const Context& context = frame.context();
    const Level& from = frame.level(0);
    const conv::Sites* sites = from.side.sites.get();
    const bool is_padded = frame.capacity() != nullptr;
    const Tensor rows =
        conv::kept_rows(context, frame.tensor(0), is_padded ? sites : nullptr, frame.room());
    conv::Side side{rowwise::taken_rows(context, from.side.coords, rows.view<const int32_t>()),
                    from.side.shape,
                    {}};
    if (is_padded) conv::mark_padding(context, rows, side.coords);
    if (sites != nullptr)
      side.sites = std::make_shared<conv::Sites>(conv::sites_at(context, *sites, rows));
    Level kept = Level::of(std::move(side), from);
    kept.shape = from.shape;
    if (from.order != nullptr && kept.rows > 0)
      kept.order = std::make_shared<Buffer<int32_t>>(
          conv::rank_rows(context, rows, from.order->data(), from.rows));
    frame.give(std::move(kept));
    frame.give(rows, 1);
  }
};

const Registration kPrune("prune", make_op<Prune>);

}  // namespace
}  // namespace skerry::nn
