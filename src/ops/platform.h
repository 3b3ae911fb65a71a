// How an op reaches the kernel of its device: kernels are overloads whose first argument is a tag.
#pragma once

#include "skerry/base/error.h"
#include "skerry/runtime/context.h"

namespace skerry {

struct OnCpu {};
struct OnCuda {};

/// Calls `visitor` with the tag of the context's device. A build without CUDA never instantiates
/// it for `OnCuda`, so it needs no stubs.
template <class Visitor>
decltype(auto) visit_platform(const Context& context, Visitor&& visitor) {
  if (context.device().type() == DeviceType::kCuda) {
#ifdef SKERRY_CUDA_KERNELS
    return visitor(OnCuda{});
#else
    throw DeviceError("this op's file was compiled without SKERRY_CUDA_KERNELS");
#endif
  }
  return visitor(OnCpu{});
}

}  // namespace skerry
