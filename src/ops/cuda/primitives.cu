// Sort and scan on a GPU, through CUB.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <utility>

#include "ops/cuda/wide_scan.h"
#include "runtime/cuda/calls.h"
#include "skerry/runtime/operation.h"

namespace skerry {
namespace {

/// CUB is called twice: for the size of its scratch memory, and then with that memory.
template <class Algorithm>
void run_cub(const Context& context, std::string_view name, Algorithm algorithm) {
  const detail::CurrentDevice current(context.device());
  cudaStream_t stream = detail::cuda_handle(context.stream());
  size_t bytes = 0;
  detail::check_cuda(algorithm(nullptr, bytes, stream), name);
  Buffer<std::byte> scratch(context, static_cast<int64_t>(bytes));
  detail::check_cuda(algorithm(scratch.data(), bytes, stream), name);
}

template <class T>
void scan_in_place(const Context& context, BufferView<T> values) {
  run_cub(context, "scan", [&](void* scratch, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceScan::ExclusiveSum(scratch, bytes, values.data(), values.data(),
                                         static_cast<int>(values.size()), stream);
  });
}

}  // namespace

void sort_by_key(OnCuda /*on*/, const Context& context, Buffer<uint64_t>& keys,
                 Buffer<int32_t>& values, int bits) {
  const auto count = static_cast<int>(keys.size());
  Buffer<uint64_t> sorted_keys(context, count);
  Buffer<int32_t> sorted_values(context, values.size());
  run_cub(context, "sort", [&](void* scratch, size_t& bytes, cudaStream_t stream) {
    if (values.size() == 0) {
      return cub::DeviceRadixSort::SortKeys(scratch, bytes, keys.data(), sorted_keys.data(), count,
                                            0, bits, stream);
    }
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys.data(), sorted_keys.data(),
                                           values.data(), sorted_values.data(), count, 0, bits,
                                           stream);
  });
  keys = std::move(sorted_keys);
  values = std::move(sorted_values);
}

void exclusive_scan(OnCuda /*on*/, const Context& context, BufferView<int32_t> values) {
  scan_in_place(context, values);
}

void exclusive_scan(OnCuda /*on*/, const Context& context, BufferView<int64_t> values) {
  scan_in_place(context, values);
}

}  // namespace skerry
