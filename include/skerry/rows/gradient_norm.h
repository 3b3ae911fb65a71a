// The norm of a model's gradients, dense and row-sparse together, and clipping by it.
#pragma once

#include <optional>
#include <span>

#include "skerry/base/api.h"
#include "skerry/rows/selected_rows.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

/// A float64 without axes: the norm of all the gradients as one vector, in which a row that is
/// stored twice counts as its sum. `ord` is positive, and may be infinite.
SKERRY_API Tensor total_norm(const Context& context, std::span<const Gradient> gradients,
                             double ord = 2);

/// Multiplies the gradients, in place, by max_norm / (norm + 1e-6) if that is below 1, as PyTorch
/// does, and returns the norm. That is their `total_norm`, unless `norm` gives it, as it must for a
/// model that lies on several devices. No two gradients may share elements.
SKERRY_API Tensor clip_grad_norm(const Context& context, std::span<const Gradient> gradients,
                                 double max_norm, double ord = 2,
                                 const std::optional<Tensor>& norm = {});

}  // namespace skerry
