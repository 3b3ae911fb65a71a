#include "ops/conv/affine.h"

#include "base/real.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry::conv {
namespace {

/// An optional vector, in either the features' type or the sums'.
template <class T>
struct Vector {
  static Vector of(const std::optional<Tensor>& tensor) {
    if (!tensor) return {nullptr, false};
    return {tensor->raw_data(), tensor->dtype() == dtype_of<T>()};
  }

  SKERRY_HOST_DEVICE double at(int64_t i, double otherwise) const {
    if (data == nullptr) return otherwise;
    return is_narrow ? static_cast<SumType<T>>(static_cast<const T*>(data)[i])
                     : static_cast<const SumType<T>*>(data)[i];
  }

  const void* data;
  bool is_narrow;
};

template <class T>
struct Fold {
  SKERRY_HOST_DEVICE void operator()(int64_t i, SumType<T>* affine) const {
    const double factor = scale.at(i, 1);
    const double scaled_bias = bias.data == nullptr ? 0 : bias.at(i, 0) * factor;
    affine[i] = static_cast<SumType<T>>(factor);
    affine[channels + i] = static_cast<SumType<T>>(scaled_bias + shift.at(i, 0));
  }

  Vector<T> bias;
  Vector<T> scale;
  Vector<T> shift;
  int64_t channels;
};

}  // namespace

Tensor fold_affine(const Context& context, const SparseConvOptions& options, int64_t channels,
                   DType dtype) {
  const auto pack = [&](const std::optional<Tensor>& vector) {
    return vector ? std::optional(packed(context, *vector)) : std::nullopt;
  };
  const auto bias = pack(options.bias);
  const auto scale = pack(options.scale);
  const auto shift = pack(options.shift);
  Tensor affine = Tensor::empty(context, {2, channels}, sum_dtype(dtype));
  const TensorOperation operation(context.stream(), "sparse_conv",
                                  {if_present(bias), if_present(scale), if_present(shift)}, {});
  visit_real(dtype, [&]<class T>() {
    for_range(context.stream(), {channels, "fold epilogue"},
              Fold<T>{Vector<T>::of(bias), Vector<T>::of(scale), Vector<T>::of(shift), channels},
              affine.view<SumType<T>>());
  });
  return affine;
}

}  // namespace skerry::conv
