// Puts a program's own `__global__` functions and `__device__` variables into specs.
#pragma once

#include <type_traits>

#include "skerry/cuda/intrinsics.cuh"
#include "skerry/runtime/kernel.h"

namespace skerry::cuda {

/// For `KernelSpec::compiled`. Call it in the file that defines the kernel.
template <class... Params>
skerry::detail::CompiledKernel<Params...> compiled_in(void (*kernel)(Params...)) {
  return {kernel,
          [](void (*entry)(Params...), const LaunchShape& shape, void* stream, Params... params) {
            // The shape has been checked against the device's limits, so it fits.
            const auto narrow = [](const Dim3& extents) {
              return dim3(static_cast<unsigned>(extents.x), static_cast<unsigned>(extents.y),
                          static_cast<unsigned>(extents.z));
            };
            return static_cast<int>(cuda::launch(entry, narrow(shape.grid), narrow(shape.block),
                                                 static_cast<size_t>(shape.shared_bytes),
                                                 static_cast<cudaStream_t>(stream), params...));
          }};
}

/// For `SymbolSpec::compiled`: a `__device__` or `__constant__` variable or array of this file.
template <class Variable>
  requires std::is_trivially_copyable_v<Variable>
skerry::detail::CompiledSymbol<std::remove_all_extents_t<Variable>> compiled_in(
    const Variable& variable) {
  return {{&variable, sizeof(Variable), [](const void* symbol, void** address) {
             return static_cast<int>(
                 cudaGetSymbolAddress(address, *static_cast<const Variable*>(symbol)));
           }}};
}

}  // namespace skerry::cuda
