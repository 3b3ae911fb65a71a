// Each file of bindings adds one family to the module.
#pragma once

#include <nanobind/nanobind.h>

#include "bindings/gil.h"

namespace skerry::python {

namespace nb = nanobind;

void bind_runtime(nb::module_& module);
void bind_settings(nb::module_& module);
void bind_tensor(nb::module_& module);
void bind_views(nb::module_& module);
void bind_elementwise(nb::module_& module);
void bind_reductions(nb::module_& module);
void bind_linalg(nb::module_& module);
void bind_getters(nb::module_& module);
void bind_rulebook(nb::module_& module);
void bind_pickling();
void bind_conv(nb::module_& module);
void bind_sites(nb::module_& module);
void bind_pool(nb::module_& module);
void bind_batch_norm(nb::module_& module);
void bind_network(nb::module_& module);
void bind_network_records(nb::module_& module);
void bind_pattern(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_rows(nb::module_& module);
void bind_hsigmoid(nb::module_& module);
void bind_optim(nb::module_& module);
void bind_boxes(nb::module_& module);
void bind_points(nb::module_& module);

}  // namespace skerry::python
