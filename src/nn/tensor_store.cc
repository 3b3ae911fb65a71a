#include "nn/tensor_store.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "ops/iterator/convert.h"
#include "skerry/dense/copy.h"
#include "skerry/runtime/parallel.h"
#include "tensor/operands.h"

namespace skerry::nn {
namespace {

Tensor cast(const Tensor& tensor, DType dtype) {
  return tensor.dtype() == dtype ? tensor : astype(Context(), tensor, dtype);
}

}  // namespace

TensorStore::TensorStore(const Context& context, const Graph& graph, const TensorSource& source,
                         DType precision, DType dtype)
    : precision_(precision), dtype_(dtype) {
  std::vector<decltype(weights_)::iterator> to_pack;
  for (const Step& step : graph.steps) {
    for (const std::string& name :
         {step.scale, step.shift, step.op == Op::kDepthwise ? step.weight : ""}) {
      if (!name.empty() && !vectors_.contains(name))
        vectors_[name] = clone(Context(), source.read(name));
    }
    if (step.is_product()) {
      const auto [entry, is_new] = weights_.try_emplace(key_of(graph, step));
      if (is_new) to_pack.push_back(entry);
    }
    const auto is_usable = [](double scale) { return scale >= 0x1p-100 && scale <= 0x1p100; };
    if (step.op == Op::kQuantize && !std::ranges::all_of(vector(step.scale), is_usable)) {
      fail(source.name, "step '{}': the scales in '{}' must be from 2^-100 to 2^100", step.name,
           step.scale);
    }
  }
  // A thread reads and packs a whole weight, which is then still in its cache.
  const int workers = context.device() == cpu() ? get_num_threads() : 1;
  parallel_for(std::ssize(to_pack), 1, workers, [&](int64_t i, int64_t, int) {
    const auto& [name, features] = to_pack[i]->first;
    Tensor weight = source.read(name);
    if (weight.dtype() != DType::kInt8) weight = cast(cast(weight, precision), dtype);
    to_pack[i]->second = conv::pack(context, weight.to(context), features);
    context.stream().synchronize();
  });
}

TensorStore::Key TensorStore::key_of(const Graph& graph, const Step& step) const {
  return {step.weight,
          step.is_integer ? graph.steps[step.inputs[0]].code.value_or(dtype_) : dtype_};
}

const std::shared_ptr<const conv::Packed>& TensorStore::weight(const Graph& graph,
                                                               const Step& step) const {
  return weights_.at(key_of(graph, step));
}

std::vector<double> TensorStore::vector(const std::string& name) const {
  const Tensor& stored = vectors_.at(name);
  std::vector<double> values(stored.size());
  dense::convert_array(stored.dtype(), stored.raw_data(), DType::kFloat64, values.data(),
                       stored.size());
  return values;
}

std::map<std::string, Tensor> TensorStore::unpack() const {
  std::map<std::string, Tensor> all = vectors_;
  for (const auto& [key, packed] : weights_) {
    const Tensor weight = conv::unpack(packed->data.device(), *packed).to(Context());
    all[key.first] = weight.dtype() == DType::kInt8 ? weight : cast(weight, precision_);
  }
  return all;
}

}  // namespace skerry::nn
