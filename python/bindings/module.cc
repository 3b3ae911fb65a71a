// The extension module, skerry._core.
#include <nanobind/nanobind.h>

#include <exception>

#include "bindings/bindings.h"
#include "skerry/base/error.h"
#include "skerry/version.h"

namespace skerry::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ValueError& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const IndexError& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  } catch (const MemoryError& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  }
}

}  // namespace

NB_MODULE(_core, module) {
  // Whatever a daemon thread or a stream still holds at exit is no leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("VERSION") = nb::str(kVersion.data(), kVersion.size());
  bind_runtime(module);
  bind_settings(module);
  bind_tensor(module);
  bind_rows(module);  // First, since the dense overloads of its functions accept any object.
  bind_views(module);
  bind_elementwise(module);
  bind_reductions(module);
  bind_linalg(module);
  bind_getters(module);
  bind_rulebook(module);
  bind_pickling();
  bind_conv(module);
  bind_sites(module);
  bind_pool(module);
  bind_batch_norm(module);
  bind_network(module);
  bind_pattern(module);
  bind_attention(module);
  bind_hsigmoid(module);
  bind_optim(module);
  bind_boxes(module);
  bind_points(module);
}

}  // namespace skerry::python
