// New elementwise ops and reductions from a function of single elements. The library broadcasts,
// converts dtypes, orders and tiles the axes, resolves overlap and shares out the work.
//
// To run on CUDA, mark the function `SKERRY_HOST_DEVICE` and compile the file with nvcc. nvcc calls
// a lambda through a pointer on the CPU, so a functor is faster there.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

#include "skerry/base/api.h"
#include "skerry/dense/operand.h"
#include "skerry/dense/promotion.h"
#include "skerry/dense/reductions.h"
#include "skerry/iterator/map_kernel.h"
#include "skerry/iterator/reduce_kernel.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

#ifdef SKERRY_DEVICE_CODE
#include "skerry/cuda/reduce.cuh"
#endif

namespace skerry {
namespace detail {

struct MapCall {
  std::string_view name;
  std::span<const Operand> inputs;
  DType result;  ///< The kernel's output is rounded to it, even on the way to `out`.
  const Tensor* out = nullptr;
  std::array<std::string_view, kMaxInputs> input_names = {"a", "b", "c", "d"};
  bool fills_out = false;  ///< The inputs also broadcast to the shape of `out`.
};

SKERRY_API Tensor run_map(const Context& context, const MapCall& call, const MapKernel& kernel);

SKERRY_API Tensor run_reduce(const Context& context, std::string_view name, const Tensor& x,
                             const ReduceOptions& options, const ReduceKernel& kernel,
                             DType result);

template <class Signature>
struct MapSignature;

template <class Out, class... In>
struct MapSignature<Out(In...)> {
  static_assert(sizeof...(In) >= 1 && sizeof...(In) <= kMaxInputs, "map takes 1 to 4 inputs");
  static_assert((std::is_same_v<In, Wide<In>> && ...), "take halves as float");
  static constexpr size_t kInputs = sizeof...(In);
};

/// The reducer whose terms and result are its states.
template <class T, class Combine>
struct PlainReducer {
  SKERRY_HOST_DEVICE T identity() const { return start; }
  SKERRY_HOST_DEVICE T term(T x) const { return x; }
  SKERRY_HOST_DEVICE T combine(T a, T b) const { return function(a, b); }
  SKERRY_HOST_DEVICE T finish(T state) const { return state; }

  T start;
  Combine function;
};

inline namespace SKERRY_ITERATOR_NAMESPACE {

template <class Out, class... In, class Function>
MapKernel map_kernel_for(const Device& device, MapSignature<Out(In...)>, const Function& function) {
  return device == cpu() ? cpu_map_kernel<Out, In...>(function)
                         : cuda_map_kernel<Out, In...>(function);
}

}  // namespace SKERRY_ITERATOR_NAMESPACE
}  // namespace detail

inline namespace SKERRY_ITERATOR_NAMESPACE {

/// Applies `function` to the broadcast `inputs`, as in `map<float(float, float)>(context, "hypot",
/// function, {x, y})`. Inputs are converted to the signature's types, which may not be of a lower
/// kind. `out` is as for `add`; `name` goes into errors and traces.
template <class Signature, class Function, size_t kCount>
Tensor map(const Context& context, std::string_view name, const Function& function,
           const Operand (&inputs)[kCount], const std::optional<Tensor>& out = {}) {
  constexpr detail::MapSignature<Signature> kSignature;
  static_assert(kCount == kSignature.kInputs, "the inputs do not match the signature");
  const detail::MapKernel kernel = detail::map_kernel_for(context.device(), kSignature, function);
  return detail::run_map(context, {name, inputs, kernel.dtypes[0], out ? &*out : nullptr}, kernel);
}

/// Reduces `x`, converted to `In`, with an object that has these const functions:
///
///     State identity();  State term(In);  State combine(State, State);  Result finish(State);
///
/// `combine` must be associative and commutative, up to rounding. `State` is trivially copyable
/// and has at most 64 bytes. `Result` gives the dtype.
template <class In, class Reducer>
Tensor reduce(const Context& context, std::string_view name, const Reducer& reducer,
              const Tensor& x, const ReduceOptions& options = {}) {
  using Result = detail::ResultOf<Reducer>;
  const auto run = [&](const detail::ReduceKernel& kernel) {
    return detail::run_reduce(context, name, x, options, kernel, dtype_of<Result>());
  };
  if (context.device() == cpu()) return run(detail::cpu_reduce_kernel<In>(reducer));
#ifdef SKERRY_DEVICE_CODE
  return run(detail::cuda_reduce_kernel<In, Result>(reducer));
#else
  detail::throw_no_device_code(name);
#endif
}

/// `reduce` with only `combine(T, T)` and its identity.
template <class T, class Combine>
Tensor fold(const Context& context, std::string_view name, T identity, const Combine& combine,
            const Tensor& x, const ReduceOptions& options = {}) {
  return reduce<T>(context, name, detail::PlainReducer<T, Combine>{identity, combine}, x, options);
}

}  // namespace SKERRY_ITERATOR_NAMESPACE
}  // namespace skerry
