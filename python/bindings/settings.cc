// Settings of the whole process.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "ops/tuning/tuner.h"
#include "skerry/conv/autotune.h"
#include "skerry/runtime/parallel.h"
#include "skerry/runtime/simd.h"

namespace skerry::python {

void bind_settings(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "get_num_threads", get_num_threads,
      "The last `set_num_threads`, else SKERRY_NUM_THREADS, else OpenMP's setting, which\n"
      "`torch.set_num_threads` changes too. Unless OMP_NUM_THREADS is set, that stays within\n"
      "a container's CPU quota. Always 1 in a forked child.");
  module.def("set_num_threads", set_num_threads, "n"_a,
             "Sets the CPU's threads. No result depends on it.");
  module.def("simd_targets", simd_targets,
             "The SIMD targets that this processor runs, best first.");
  module.def("get_simd_target", get_simd_target,
             "The last `set_simd_target`, else SKERRY_ISA, else the best one.");
  module.def("set_simd_target", set_simd_target, "name"_a,
             "Chooses one of `simd_targets()`. They may round differently.");
  module.def("get_autotune", get_autotune,
             "The last `set_autotune`, else whether SKERRY_AUTOTUNE is anything but 0.");
  module.def("set_autotune", set_autotune, "on"_a,
             "Switches the autotuner. No result depends on it.");

  // Not part of the package's API.
  module.def("force_tiling", tuning::force_candidate, "candidate"_a.none(), "For benchmarks.");
  module.def(
      "last_tiling",
      [] {
        const tuning::Choice choice = tuning::last_choice();
        return std::tuple(choice.candidate, choice.candidates, choice.is_final);
      },
      "For benchmarks: this thread's last tiling, how many there were, and whether it is final.");
}

}  // namespace skerry::python
