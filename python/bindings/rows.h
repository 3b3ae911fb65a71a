// What the bindings of the row ops share.
#pragma once

#include "bindings/call.h"
#include "skerry/rows/selected_rows.h"

namespace skerry::python {

class GradientLike : public nb::object {
  NB_OBJECT_DEFAULT(GradientLike, object, "skerry._typing.GradientLike", is_any_object)
};

/// `Call::run`, for a call whose device no array argument decides.
template <class Op>
auto run_on(Device& device, Op op) {
  const Context context = current_context(device);
  const ReleaseGil release;
  return op(context);
}

}  // namespace skerry::python
