#include "skerry/conv/sparse_max_pool.h"

#include "ops/conv/features.h"
#include "ops/conv/kernels.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

struct Maxima {
  Tensor values;
  Tensor winners;
};

Maxima find_maxima(std::string_view op, const Context& context, const Tensor& features,
                   const Rulebook& book) {
  const Dims shape{book.num_outputs(), features.shape()[1]};
  Maxima maxima{Tensor::empty(context, shape, features.dtype()),
                Tensor::empty(context, shape, DType::kInt32)};
  if (maxima.values.size() == 0) return maxima;
  const Tensor input = packed(context, features);
  TensorOperation operation(context.stream(), op, {&input}, {&maxima.values});
  operation.hold(book.plan());
  conv::max_pool(context, *book.plan(), input, maxima.values, maxima.winners);
  return maxima;
}

}  // namespace

void conv::max_pool(const Context& context, const Plan& plan, const Tensor& features,
                    const Tensor& out, const Tensor& winners) {
  visit_platform(context, [&](auto on) { max_pool(on, context, plan, features, out, winners); });
}

Tensor sparse_max_pool(const Context& context, const Tensor& features, const Rulebook& book) {
  constexpr std::string_view kOp = "sparse_max_pool";
  conv::check_features(kOp, context, features, book);
  return find_maxima(kOp, context, features, book).values;
}

Tensor sparse_max_pool_backward(const Context& context, const Tensor& grad_output,
                                const Tensor& features, const Rulebook& book) {
  constexpr std::string_view kOp = "sparse_max_pool_backward";
  conv::check_features(kOp, context, features, book);
  Arguments(kOp, context)
      .check("grad_output", grad_output, {book.num_outputs(), features.shape()[1]},
             features.dtype());
  Tensor result = Tensor::empty(context, features.shape(), features.dtype());
  if (result.size() == 0) return result;
  const Tensor winners = find_maxima(kOp, context, features, book).winners;
  const Tensor grad = packed(context, grad_output);
  TensorOperation operation(context.stream(), kOp, {&grad}, {&result});
  operation.hold(book.plan());
  visit_platform(context, [&](auto on) {
    conv::route_to_winners(on, context, *book.plan(), grad, winners, result);
  });
  return result;
}

}  // namespace skerry
