// The place of the largest value in each run of `group` channels. docs/adding-an-op.md shows it.
#include "base/real.h"
#include "network/graph/op.h"
#include "network/run/frame.h"
#include "ops/conv/kernels.h"
#include "skerry/runtime/for_range.h"

namespace skerry::nn {
namespace {

template <class T>
struct FindLargest {
  SKERRY_HOST_DEVICE void operator()(int64_t i, int64_t* places) const {
    const T* values = x + i / groups * stride + i % groups * group;
    int32_t best = 0;
    for (int32_t c = 1; c < group; ++c) {
      if (conv::wins_pool<SumType<T>>(values[c], c, values[best], best)) best = c;
    }
    places[i] = best;
  }

  const T* x;
  int64_t stride;
  int64_t groups;
  int64_t group;
};

class Argmax final : public Op {
 public:
  explicit Argmax(Attributes& attributes) : group_(attributes.size("group")) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    const RowsType& x = operands.features(0);
    if (group_ < 1 || x.channels % group_ != 0)
      operands.fail("{} channels make no groups of {}", x.channels, group_);
    return {RowsType{x.on, x.channels / group_, DType::kInt64}};
  }

  Reach reach(const ReachQuery& query) const override { return query.row_wise(); }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) {
      const Tensor& x = frame.tensor(0);
      const Tensor out = frame.result();
      visit_real(x.dtype(), [&]<class T>() {
        const FindLargest<T> body{x.data<T>(), x.strides()[0], out.shape()[1], group_};
        for_range(frame.context().stream(), {out.size(), "argmax", 4096}, body,
                  out.view<int64_t>());
      });
    };
  }

 private:
  int64_t group_;
};

const Registration kArgmax("argmax", make_op<Argmax>);

}  // namespace
}  // namespace skerry::nn
