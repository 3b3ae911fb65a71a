// The loops of the norms with a finite ord.
//
// The reducers that guard against overflow do not vectorise. So their tiles are taken in blocks
// that stay in the cache, by a few passes that do.
#include <algorithm>

#include "ops/iterator/cpu/loops.h"
#include "ops/reduce/cpu/lanewise.h"
#include "ops/reduce/cpu/sums.h"
#include "ops/reduce/norms.h"
#include "ops/reduce/reducers.h"
#include "simd/arrays.h"

namespace skerry::dense {
namespace {

using detail::cpu_reduce_kernel;
using detail::Lines;
using detail::ReduceKernel;

constexpr int64_t kBlockStates = 512;

/// A tile of `T`, whose terms for one state lie along a line if `kAlong`, or else across the lines.
template <class T, bool kAlong>
struct Terms {
  int64_t states() const { return kAlong ? lines.height : lines.width; }
  int64_t terms() const { return kAlong ? lines.width : lines.height; }

  /// Up to `most_states` states from `state` on, and likewise for their terms.
  Terms block(int64_t state, int64_t most_states, int64_t term, int64_t most_terms) const {
    const int64_t own_states = std::min(most_states, states() - state);
    const int64_t own_terms = std::min(most_terms, terms() - term);
    const int64_t line = kAlong ? state : term;
    const int64_t column = kAlong ? term : state;
    return {{lines.data + line * lines.pitch + column * sizeof(T), lines.pitch,
             kAlong ? own_terms : own_states, kAlong ? own_states : own_terms}};
  }

  /// For a kernel whose reducer has no members.
  void fold(const ReduceKernel& kernel, void* into) const {
    (kAlong ? kernel.fold_along : kernel.fold_across)(nullptr, into, lines);
  }

  Lines lines;
};

template <class T, int kOrd>
ReduceKernel power_kernel(DType dtype) {
  const PowerSum<T, Fixed<kOrd>> reducer{};
  if constexpr (std::is_same_v<T, float>) {
    return kernel_with<T>(reducer, sum_loops(Term{kOrd}, dtype), dtype);
  } else if constexpr (std::is_same_v<T, double> && kOrd > 0) {
    ReduceKernel kernel = kernel_with<T>(reducer, float64_sum_loops(Term{kOrd}), dtype);
    kernel.fold_strided = fold_strided<PowerSum<T, Fixed<kOrd>>, T>;
    return kernel;
  } else {
    return cpu_reduce_kernel<T>(reducer);
  }
}

/// Plain sums of squares, and Blue's method only for a block in which one of them is not safe.
template <class T, bool kAlong>
void fold_squares(const void* /*reducer*/, void* memory, Lines lines) {
  using Guarded = detail::ReduceLoops<SquareSums, T>;
  const Terms<T, kAlong> tile{lines};
  const ReduceKernel plain = power_kernel<T, 2>(kElementType<T>);
  for (int64_t first = 0; first < tile.states(); first += kBlockStates) {
    auto* states = static_cast<SquareSums::State*>(memory) + first;
    const auto block = tile.block(first, kBlockStates, 0, tile.terms());
    double sums[kBlockStates];
    std::fill_n(sums, block.states(), 0);
    block.fold(plain, sums);
    if (!std::all_of(sums, sums + block.states(), SquareSums::is_middle_sum)) {
      // A sum of 0 is safe if its terms are 0, as they often are.
      double largest[kBlockStates];
      std::fill_n(largest, block.states(), 0);
      block.fold(extreme_kernel(OnCpu(), Extremum::kMaxMagnitude, kElementType<T>), largest);
      const auto is_safe = [](double sum, double size) {
        return size == 0 || SquareSums::is_middle_sum(sum);
      };
      if (!std::equal(sums, sums + block.states(), largest, is_safe)) {
        (kAlong ? Guarded::fold_along : Guarded::fold_across)(nullptr, states, block.lines);
        continue;
      }
    }
    for (int64_t i = 0; i < block.states(); ++i) states[i].middle += sums[i];
  }
}

constexpr int64_t kBlockPowers = 2048;

/// Finds each state's new scale, and then takes the powers as exp(ord (log |x| - log scale)).
template <class T, bool kAlong>
void fold_block(const ScaledPowerSum<T>& reducer, typename ScaledPowerSum<T>::State* states,
                Terms<T, kAlong> block) {
  const int64_t width = block.lines.width;
  const int64_t height = block.lines.height;
  double values[kBlockPowers];
  const Terms<double, kAlong> staged{
      {reinterpret_cast<const std::byte*>(values), width * int64_t{sizeof(double)}, width, height}};
  for (int64_t line = 0; line < height; ++line) {
    const T* x = block.lines.template line<T>(line);
    for (int64_t i = 0; i < width; ++i) values[line * width + i] = magnitude(x[i]);
  }

  double scales[kBlockStates];
  double log_scales[kBlockStates];
  for (int64_t i = 0; i < block.states(); ++i) scales[i] = states[i].scale;
  const Extremum end = reducer.ord > 0 ? Extremum::kMax : Extremum::kMin;
  staged.fold(extreme_kernel(OnCpu(), end, DType::kFloat64), scales);
  simd::log_each(scales, log_scales, block.states());

  simd::log_each(values, values, width * height);
  for (int64_t line = 0; line < height; ++line) {
    for (int64_t i = 0; i < width; ++i) {
      double& value = values[line * width + i];
      value = (value - log_scales[kAlong ? line : i]) * reducer.ord;
      value = value < 0 ? value : 0;  // Rounding may give more, and a scale of 0 or infinity NaN.
    }
  }
  simd::exp_each(values, values, width * height);

  double sums[kBlockStates];
  std::fill_n(sums, block.states(), 0);
  staged.fold(norm_kernel(OnCpu(), 1, DType::kFloat64), sums);
  for (int64_t i = 0; i < block.states(); ++i) {
    states[i] = reducer.combine(states[i], {scales[i], sums[i]});
  }
}

template <class T, bool kAlong>
void fold_powers(const void* erased, void* memory, Lines lines) {
  using Reducer = ScaledPowerSum<T>;
  const Terms<T, kAlong> tile{lines};
  const int64_t terms = std::min(tile.terms(), kAlong ? kBlockPowers : 16);
  const int64_t states = std::min(kBlockPowers / terms, kBlockStates);
  for (int64_t term = 0; term < tile.terms(); term += terms) {
    for (int64_t state = 0; state < tile.states(); state += states) {
      fold_block(detail::restore_function<Reducer>(erased),
                 static_cast<typename Reducer::State*>(memory) + state,
                 tile.block(state, states, term, terms));
    }
  }
}

/// For the first ord from `kOrd` on that is `ord`.
template <class T, int kOrd = 0>
ReduceKernel plain_kernel(int ord, DType dtype) {
  if constexpr (kOrd < (std::is_same_v<Real<T>, float> ? 3 : 1)) {
    if (ord != kOrd) return plain_kernel<T, kOrd + 1>(ord, dtype);
  }
  return power_kernel<T, kOrd>(dtype);
}

}  // namespace

ReduceKernel norm_kernel(OnCpu /*on*/, double ord, DType dtype) {
  return visit_wide_float(dtype, [&]<class T>() {
    if (is_plain_power(ord, dtype)) return plain_kernel<T>(static_cast<int>(ord), dtype);
    if constexpr (std::is_same_v<Real<T>, double>) {
      if (ord == 2) {
        return cpu_reduce_kernel<T>(SquareSums(), fold_squares<T, true>, fold_squares<T, false>);
      }
    }
    return cpu_reduce_kernel<T>(ScaledPowerSum<T>{ord}, fold_powers<T, true>,
                                fold_powers<T, false>);
  });
}

}  // namespace skerry::dense
