// From a checkpoint's tensors to the arguments of `sparse_conv`.
#pragma once

#include <string>

#include "skerry/nn.h"

namespace skerry::nn {

/// Whether each output reads only its own row, which is a plain matrix product in spconv.
bool is_pointwise(const SparseConvSpec& spec);

/// [*kernel, in, out] in the layer's dtype.
Tensor load_weight(const Context& context, const Weights& weights, const std::string& name,
                   const SparseConvSpec& spec);

/// With the bias and the batch normalisation folded, in float64, into a scale and a shift.
SparseConvOptions load_options(const Context& context, const Weights& weights,
                               const std::string& name, const SparseConvSpec& spec);

}  // namespace skerry::nn
