#include "skerry/conv/sparse_pool.h"

#include "ops/conv/features.h"
#include "ops/conv/kernels.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

using conv::Direction;

Tensor pool(std::string_view op, const Context& context, const Tensor& given, const Rulebook& book,
            Direction direction, bool averages) {
  const bool is_forward = direction == Direction::kForward;
  if (is_forward) {
    conv::check_features(op, context, given, book);
  } else {
    const Arguments arguments(op, context);
    arguments.check_device("book", book.device());
    arguments.check("grad_output", given, 2);
    check_real(op, "grad_output", given.dtype());
    arguments.check("grad_output", given, {book.num_outputs(), given.shape()[1]}, given.dtype());
  }
  Tensor out = Tensor::empty(
      context, {is_forward ? book.num_outputs() : book.num_inputs(), given.shape()[1]},
      given.dtype());
  if (out.size() == 0) return out;
  const Tensor a = with_dense_rows(context, given);
  TensorOperation operation(context.stream(), op, {&a}, {&out});
  operation.hold(book.plan());
  conv::sum_channels(context, *book.plan(), direction, {.a = a, .out = out}, averages);
  return out;
}

}  // namespace

void conv::sum_channels(const Context& context, const Plan& plan, Direction direction,
                        ChannelSum sum, bool averages) {
  visit_platform(context, [&](auto on) {
    if (averages) {
      sum.counts = Tensor::empty(context, {plan.out.sites->size()}, DType::kInt32);
      count_pairs(on, context, plan, *sum.counts);
    }
    sum_channels(on, context, plan, direction, sum);
  });
}

Tensor sparse_sum_pool(const Context& context, const Tensor& features, const Rulebook& book) {
  return pool("sparse_sum_pool", context, features, book, Direction::kForward, false);
}

Tensor sparse_sum_pool_backward(const Context& context, const Tensor& grad_output,
                                const Rulebook& book) {
  return pool("sparse_sum_pool_backward", context, grad_output, book, Direction::kBackward, false);
}

Tensor sparse_avg_pool(const Context& context, const Tensor& features, const Rulebook& book) {
  return pool("sparse_avg_pool", context, features, book, Direction::kForward, true);
}

Tensor sparse_avg_pool_backward(const Context& context, const Tensor& grad_output,
                                const Rulebook& book) {
  return pool("sparse_avg_pool_backward", context, grad_output, book, Direction::kBackward, true);
}

}  // namespace skerry
