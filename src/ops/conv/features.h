#pragma once

#include <string_view>

#include "base/check.h"
#include "base/real.h"
#include "skerry/conv/rulebook.h"
#include "tensor/operands.h"

namespace skerry::conv {

/// Throws unless `features` can be the input of `book` in this context.
inline void check_features(std::string_view op, const Context& context, const Tensor& features,
                           const Rulebook& book) {
  const Arguments arguments(op, context);
  arguments.check("features", features, 2);
  arguments.check_device("book", book.device());
  check_real(op, "features", features.dtype());
  if (features.shape()[0] != book.num_inputs()) {
    fail(op, "features must have a row for each of the rulebook's {} inputs, got shape {}",
         book.num_inputs(), features.shape());
  }
}

}  // namespace skerry::conv
