// Lets a kernel write a caller's `out`, whatever its layout and whatever it overlaps.
#pragma once

#include "skerry/runtime/context.h"
#include "skerry/tensor.h"
#include "tensor/operands.h"

namespace skerry::conv {

class Output {
 public:
  Output(const Context& context, const Tensor& out)
      : context_(context),
        out_(out),
        target_(has_dense_rows(out) ? out : Tensor::empty(context, out.shape(), out.dtype())) {}

  /// What the kernel writes: `out` if it has dense rows.
  const Tensor& target() const { return target_; }

  /// `input`, or a copy if writing the target would change it.
  Tensor apart(const Tensor& input) const {
    return overlap(input, target_) ? clone(context_, input) : input;
  }

  /// The same for an input whose every element is read just before its twin is written.
  Tensor apart_or_same(const Tensor& input) const {
    return same_elements(input, target_) ? input : apart(input);
  }

  /// Call after the kernel has been queued. Returns `out`, as a tensor of the stream that writes
  /// it.
  Tensor finish() const {
    if (!same_elements(target_, out_)) copy_elements(context_.stream(), target_, out_);
    return out_.on(context_.stream());
  }

 private:
  const Context& context_;
  Tensor out_;
  Tensor target_;
};

}  // namespace skerry::conv
