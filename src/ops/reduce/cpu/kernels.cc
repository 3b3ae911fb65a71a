// The loops of sums and extremes.
#include "ops/iterator/cpu/loops.h"
#include "ops/reduce/cpu/lanewise.h"
#include "ops/reduce/cpu/sums.h"
#include "ops/reduce/reducers.h"

namespace skerry::dense {
namespace {

using detail::cpu_reduce_kernel;
using detail::ReduceKernel;

template <class T, Extremum kOp>
ReduceKernel fixed_extreme(DType dtype) {
  using Reducer = Extreme<T, Fixed<kOp>>;
  using Element = typename Reducer::Element;
  if constexpr (kIsComplex<T>) {
    return cpu_reduce_kernel<Element>(Reducer());
  } else {
    const DType read = dtype == DType::kBool ? DType::kUInt8 : dtype;
    return kernel_with<Element>(Reducer(), extreme_loops(kOp, read), read);
  }
}

/// A line of complex numbers is one of twice as many parts, whose sums alternate.
template <class Part>
void add_parts_along(const void* /*reducer*/, void* states, detail::Lines lines) {
  constexpr int64_t kChains = 32;
  lines.width *= 2;
  const detail::Lookahead<Part> ahead(lines, detail::kPrefetchBytes);
  for (int64_t line = 0; line < lines.height; ++line) {
    const Part* x = lines.line<Part>(line);
    double chains[kChains] = {};
    int64_t done = 0;
    for (; done + kChains <= lines.width; done += kChains) {
      ahead.prefetch(x, done, kChains);
      for (int64_t i = 0; i < kChains; ++i) chains[i] += x[done + i];
    }
    for (int64_t i = 0; i < 8; ++i) chains[i] += chains[i + 8] + (chains[i + 16] + chains[i + 24]);
    Complex<double> sum{chains[0] + chains[2] + (chains[4] + chains[6]),
                        chains[1] + chains[3] + (chains[5] + chains[7])};
    for (; done < lines.width; done += 2) sum = sum + Complex<double>{x[done], x[done + 1]};
    auto& state = static_cast<Complex<double>*>(states)[line];
    state = state + sum;
  }
}

template <class Part>
void add_parts_across(const void* reducer, void* states, detail::Lines lines) {
  lines.width *= 2;
  const FoldLoops loops = std::is_same_v<Part, float> ? sum_loops(Term::kValue, DType::kFloat32)
                                                      : float64_sum_loops(Term::kValue);
  loops.across(reducer, states, lines);
}

}  // namespace

ReduceKernel sum_kernel(OnCpu /*on*/, DType dtype, double divisor) {
  return visit_wide(dtype, [&]<class T>() {
    if constexpr (std::is_integral_v<T>) {
      const DType read = dtype == DType::kInt64 ? dtype : DType::kInt32;
      return kernel_with<int64_t>(IntegerSum(), integer_sum_loops(read), read);
    } else if constexpr (std::is_same_v<T, float>) {
      return kernel_with<T>(FloatSum<T>{divisor}, sum_loops(Term::kValue, dtype), dtype);
    } else if constexpr (std::is_same_v<T, double>) {
      ReduceKernel kernel =
          kernel_with<T>(FloatSum<T>{divisor}, float64_sum_loops(Term::kValue), dtype);
      kernel.fold_strided = fold_strided<FloatSum<T>, T>;
      return kernel;
    } else {
      const FoldLoops loops{widest<&add_parts_along<Real<T>>, double>(), add_parts_across<Real<T>>};
      ReduceKernel kernel = kernel_with<T>(FloatSum<T>{divisor}, loops, dtype);
      kernel.fold_strided = fold_strided<FloatSum<T>, T>;
      return kernel;
    }
  });
}

ReduceKernel extreme_kernel(OnCpu /*on*/, Extremum op, DType dtype) {
  return visit_wide(dtype, [&]<class T>() {
    using enum Extremum;
    if constexpr (!std::is_integral_v<T>) {
      if (op == kMaxMagnitude) return fixed_extreme<T, kMaxMagnitude>(dtype);
      if (op == kMinMagnitude) return fixed_extreme<T, kMinMagnitude>(dtype);
    }
    using Ordered = Real<T>;  // Complex numbers do not come this far.
    return op == kMax ? fixed_extreme<Ordered, kMax>(dtype) : fixed_extreme<Ordered, kMin>(dtype);
  });
}

}  // namespace skerry::dense
