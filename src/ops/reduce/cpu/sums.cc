#include "ops/reduce/cpu/sums.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "base/visit_dtype.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/reduce/cpu/sums.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::dense::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using detail::Lines;
using detail::Lookahead;
using simd::HWY_NAMESPACE::load_wide;

using Doubles = hn::ScalableTag<double>;
using Sums = hn::Vec<Doubles>;
using OneDouble = hn::CappedTag<double, 1>;

constexpr int64_t kFloats = simd::HWY_NAMESPACE::kLanes<float>;
constexpr int64_t kDoubles = hn::MaxLanes(Doubles());
constexpr int64_t kParts = kFloats / kDoubles;

/// Beside a larger sum, the powers that float32 lost to underflow are nothing.
constexpr float kLeastSafePower = 0x1p-80F;

constexpr bool is_power(Term term) { return term == Term::kSquare || term == Term::kCube; }

template <Term kTerm, class D>
HWY_INLINE hn::Vec<D> add_term(D d, hn::Vec<D> sum, hn::Vec<D> x) {
  if constexpr (kTerm == Term::kNonZero) {
    return hn::IfThenElse(hn::Eq(x, hn::Zero(d)), sum, hn::Add(sum, hn::Set(d, 1)));
  } else if constexpr (kTerm == Term::kSquare) {
    return hn::MulAdd(x, x, sum);
  } else if constexpr (kTerm == Term::kCube) {
    return hn::MulAdd(hn::Mul(x, x), hn::Abs(x), sum);
  } else {
    return hn::Add(sum, kTerm == Term::kValue ? x : hn::Abs(x));
  }
}

template <Term kTerm>
HWY_INLINE double add_one(double sum, float x) {
  const OneDouble d;
  return hn::GetLane(add_term<kTerm>(d, hn::Set(d, sum), hn::Set(d, x)));
}

using Floats = simd::HWY_NAMESPACE::SumVector<float>;

template <Term kTerm>
HWY_INLINE void add_floats(Sums* sums, Floats x) {
  const Doubles d;
#if HWY_TARGET == HWY_SCALAR
  sums[0] = add_term<kTerm>(d, sums[0], hn::PromoteTo(d, x));
#else
  const hn::Rebind<float, Doubles> part;
  sums[0] = add_term<kTerm>(d, sums[0], hn::PromoteTo(d, hn::LowerHalf(part, x)));
  sums[1] = add_term<kTerm>(d, sums[1], hn::PromoteTo(d, hn::UpperHalf(part, x)));
#endif
}

/// Adds the terms of `kFloats` elements from each of up to eight places to `kParts` vectors.
///
/// So few terms of a half are first added in float32, where that cannot overflow or underflow. An
/// eighth of a bfloat16 is exact there, but its powers may be out of range.
template <Term kTerm, class T, class... Others>
HWY_INLINE void add_vectors(Sums* sums, const T* x, const Others*... others) {
  const Doubles d;
  const hn::DFromV<Floats> floats;
  if constexpr (std::is_same_v<T, float>) {
    const hn::Rebind<float, Doubles> part;
    for (const T* from : {x, others...}) {
      for (int64_t k = 0; k < kParts; ++k)
        sums[k] =
            add_term<kTerm>(d, sums[k], hn::PromoteTo(d, hn::LoadU(part, from + k * kDoubles)));
    }
  } else if constexpr (std::is_same_v<T, Float16> || kTerm == Term::kNonZero) {
    Floats sum = hn::Zero(floats);
    for (const T* from : {x, others...}) sum = add_term<kTerm>(floats, sum, load_wide(from));
    add_floats<Term::kValue>(sums, sum);
  } else if constexpr (is_power(kTerm)) {
    Floats sum = hn::Zero(floats);
    Floats any_bits = hn::Zero(floats);
    for (const T* from : {x, others...}) {
      sum = add_term<kTerm>(floats, sum, load_wide(from));
      any_bits = hn::Or(any_bits, load_wide(from));
    }
    const auto lost_nothing =
        hn::Or(hn::Gt(sum, hn::Set(floats, kLeastSafePower)), hn::Eq(any_bits, hn::Zero(floats)));
    if (hn::AllTrue(floats, hn::And(lost_nothing, hn::Le(sum, hn::Set(floats, FLT_MAX)))))
      return add_floats<Term::kValue>(sums, sum);
    for (const T* from : {x, others...}) add_floats<kTerm>(sums, load_wide(from));
  } else {
    Floats sum = hn::Zero(floats);
    for (const T* from : {x, others...}) {
      const Floats term = kTerm == Term::kValue ? load_wide(from) : hn::Abs(load_wide(from));
      sum = hn::MulAdd(term, hn::Set(floats, 0.125F), sum);
    }
    Sums eighths[kParts];
    for (Sums& eighth : eighths) eighth = hn::Zero(d);
    add_floats<Term::kValue>(eighths, sum);
    for (int64_t k = 0; k < kParts; ++k) sums[k] = hn::MulAdd(eighths[k], hn::Set(d, 8), sums[k]);
  }
}

constexpr int64_t kChains = 4;  // Enough to hide the latency of an addition.
constexpr int64_t kRun = kChains * kFloats;

HWY_INLINE double total(const Sums* sums, int64_t count) {
  Sums sum = sums[0];
  for (int64_t k = 1; k < count; ++k) sum = hn::Add(sum, sums[k]);
  return hn::GetLane(hn::SumOfLanes(Doubles(), sum));
}

/// Of `count` elements, which are whole vectors.
template <Term kTerm, class T>
HWY_INLINE double sum_in_doubles(const T* x, int64_t count, const Lookahead<T>& ahead) {
  Sums sums[kChains * kParts];
  for (Sums& sum : sums) sum = hn::Zero(Doubles());
  int64_t i = 0;
  if constexpr (std::is_same_v<T, float> &&
                kTerm == Term::kValue) {  // The others seldom come here.
    for (; i + kRun <= count; i += kRun) {
      ahead.prefetch(x, i, kRun);
      for (int64_t k = 0; k < kChains; ++k)
        add_vectors<kTerm>(sums + k * kParts, x + i + k * kFloats);
    }
  }
#pragma GCC unroll 1
  for (; i < count; i += kFloats) add_vectors<kTerm>(sums, x + i);
  return total(sums, kChains * kParts);
}

/// The same, but about sixteen terms at a time are first added in float32. That costs a term at
/// most eight roundings, however long the line is, and saves converting each.
template <Term kTerm, class T>
HWY_INLINE double sum_through_floats(const T* x, int64_t count, const Lookahead<T>& ahead) {
  const hn::DFromV<Floats> d;
  Sums sums[kParts];
  for (Sums& sum : sums) sum = hn::Zero(Doubles());
  for (int64_t i = 0; i < count;) {
    Floats chains[kChains];
    for (Floats& chain : chains) chain = hn::Zero(d);
    const int64_t end = std::min(i + 4 * kRun, count);
#pragma GCC unroll 1
    for (; i + kRun <= end; i += kRun) {
      ahead.prefetch(x, i, kRun);
      for (int64_t k = 0; k < kChains; ++k)
        chains[k] = add_term<kTerm>(d, chains[k], load_wide(x + i + k * kFloats));
    }
#pragma GCC unroll 1
    for (; i < end; i += kFloats) chains[0] = add_term<kTerm>(d, chains[0], load_wide(x + i));
    add_floats<Term::kValue>(sums,
                             hn::Add(hn::Add(chains[0], chains[1]), hn::Add(chains[2], chains[3])));
  }
  return total(sums, kParts);
}

template <Term kTerm, class T>
HWY_INLINE double sum_vectors(const T* x, int64_t count, const Lookahead<T>& ahead) {
  if constexpr (std::is_same_v<T, Float16> || kTerm == Term::kNonZero) {
    return sum_through_floats<kTerm>(x, count, ahead);
  } else {
    // Values of float32 may cancel, and then every digit counts.
    if constexpr (!std::is_same_v<T, float> || kTerm != Term::kValue) {
      const double sum = sum_through_floats<kTerm>(x, count, ahead);
      if (std::isfinite(sum) && (!is_power(kTerm) || sum > kLeastSafePower)) return sum;
    }
    return sum_in_doubles<kTerm>(x, count, ahead);
  }
}

template <Term kTerm, class T>
void add_along(const void* /*reducer*/, void* states, Lines lines) {
  const Lookahead<T> ahead(lines, detail::kPrefetchBytes);
  const int64_t whole = lines.width / kFloats * kFloats;
  for (int64_t line = 0; line < lines.height; ++line) {
    const T* x = lines.line<T>(line);
    double sum = sum_vectors<kTerm>(x, whole, ahead);
#pragma GCC unroll 1
    for (int64_t i = whole; i < lines.width; ++i) sum = add_one<kTerm>(sum, x[i]);
    static_cast<double*>(states)[line] += sum;
  }
}

template <Term kTerm, class T, class... Line>
HWY_INLINE void add_lines(double* states, int64_t width, const Lookahead<T>& ahead,
                          const Line*... x) {
  constexpr int64_t kLineElements = 64 / sizeof(T);
  const Doubles d;
  int64_t i = 0;
  for (; i + kFloats <= width; i += kFloats) {
    Sums sums[kParts];
    for (int64_t k = 0; k < kParts; ++k) sums[k] = hn::LoadU(d, states + i + k * kDoubles);
    if (i % kLineElements == 0) (ahead.prefetch(x, i, kFloats), ...);
    add_vectors<kTerm>(sums, (x + i)...);
    for (int64_t k = 0; k < kParts; ++k) hn::StoreU(sums[k], d, states + i + k * kDoubles);
  }
#pragma GCC unroll 1
  for (; i < width; ++i) ((states[i] = add_one<kTerm>(states[i], x[i])), ...);
}

/// As `ReduceLoops::fold_across`. Halves take more lines at a time, to be widened less often.
template <Term kTerm, class T>
void add_across(const void* /*reducer*/, void* memory, Lines lines) {
  constexpr int64_t kStreams = sizeof(T) == 2 ? 8 : 4;
  auto* states = static_cast<double*>(memory);
  const Lookahead<T> ahead(lines, detail::kPrefetchBytes / 4);
  const int64_t share = lines.height / kStreams;
  [&]<size_t... kStream>(std::index_sequence<kStream...>) HWY_ATTR {
    for (int64_t line = 0; line < share; ++line)
      add_lines<kTerm>(states, lines.width, ahead, lines.line<T>(line + kStream * share)...);
  }(std::make_index_sequence<kStreams>());
  for (int64_t line = kStreams * share; line < lines.height; ++line) {
    add_lines<kTerm>(states, lines.width, ahead, lines.line<T>(line));
  }
}

template <class T, Term... kTerms>
FoldLoops loops_among(Term term) {
  constexpr FoldLoops kLoops[] = {{add_along<kTerms, T>, add_across<kTerms, T>}...};
  return kLoops[static_cast<int>(term)];
}

template <class T>
FoldLoops loops_for(Term term) {
  using enum Term;
  return loops_among<T, kNonZero, kMagnitude, kSquare, kCube, kValue>(term);
}

}  // namespace skerry::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::dense {

FoldLoops sum_loops(Term term, DType dtype) {
  return visit_dtype<float, BFloat16, Float16>(
      dtype, [&]<class T>() { return SKERRY_SIMD_DISPATCH(loops_for<T>)(term); });
}

}  // namespace skerry::dense
#endif
