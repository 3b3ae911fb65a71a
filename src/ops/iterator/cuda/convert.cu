// Casts on a GPU: a kernel for each target dtype, which switches on the source's.
#include "ops/iterator/convert.h"
#include "ops/iterator/elements.h"

namespace skerry::dense {
namespace {

using Shares = detail::ThreadShares<4, 2>;

template <class To>
struct CastThread {
  template <class From, class... Others>
  __device__ Wide<To> read_as_one_of(const Shares::Share& share, int i) const {
    if constexpr (sizeof...(Others) > 0) {
      if (from != kElementType<From>) return read_as_one_of<Others...>(share, i);
    }
    return convert<Wide<To>>(shares.read<From>(share, 1, i));
  }

  __device__ void operator()(int64_t thread) const {
    const Shares::Share share = shares.share_of(thread);
#pragma unroll 1
    for (int i = 0; i < share.count; ++i) {
      shares.element<To>(share, 0, i) =
          To(read_as_one_of<float, BFloat16, Float16, double, int64_t, int32_t, bool, uint8_t,
                            int8_t, int16_t, Complex<float>, Complex<double>>(share, i));
    }
  }

  DType from;
  Shares shares;
};

template <class To>
void launch_cast(const void* from, const Stream& stream, std::string_view name,
                 const detail::MapJob& job) {
  const CastThread<To> thread{detail::restore_function<DType>(from), Shares(job)};
  detail::run_on_cuda(stream, {thread.shares.threads(), name}, thread);
}

}  // namespace

detail::MapKernel cast_kernel(OnCuda /*on*/, DType from, DType to) {
  return {.dtypes = {to, from},
          .function = detail::erase_function(from),
          .launch = visit_stored(to, [&]<class To>() { return &launch_cast<To>; })};
}

}  // namespace skerry::dense
