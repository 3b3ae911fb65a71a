#pragma once

#include <cstddef>
#include <iterator>

#include "emulator/cub_storage.h"

namespace cub {

struct DeviceScan {
  // As in CUB, the sum has the input's type, however wide the output is. `out` may be `in`.
  template <class Input, class Output, class Count>
  static cudaError_t ExclusiveSum(void* storage, size_t& storage_bytes, Input in, Output out,
                                  Count count, cudaStream_t stream = nullptr) {
    namespace emulator = skerry::emulator;
    const auto scan = [=] {
      decltype(+std::iter_value_t<Input>{}) sum = 0;
      for (Count i = 0; i < count; ++i) {
        const auto item = in[i];
        out[i] = sum;
        if (i + 1 < count) sum += item;  // The total is not a result, and may overflow.
      }
    };
    return emulator::run_with_storage(storage, storage_bytes, static_cast<size_t>(count), stream,
                                      {emulator::argument_of(in), emulator::argument_of(out)},
                                      scan);
  }
};

}  // namespace cub
