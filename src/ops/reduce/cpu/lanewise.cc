#include "ops/reduce/cpu/lanewise.h"

#include <algorithm>
#include <limits>

#include "base/visit_dtype.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/reduce/cpu/lanewise.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::dense::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using detail::Lines;
using detail::Lookahead;

template <class State, Term kTerm>
struct Adding {
  using Lane = State;
  using V = hn::Vec<hn::ScalableTag<Lane>>;
  static constexpr Lane kIdentity = 0;
  static constexpr bool kDropsNan = false;

  static HWY_INLINE V term(V x) {
    if constexpr (kTerm == Term::kMagnitude) return hn::Abs(x);
    if constexpr (kTerm == Term::kSquare) return hn::Mul(x, x);
    return x;
  }

  static HWY_INLINE V combine(V a, V b) { return hn::Add(a, b); }
  static HWY_INLINE V of_lanes(V x) { return hn::SumOfLanes(hn::DFromV<V>(), x); }
};

template <class State, Extremum kOp>
struct Comparing {
  using Lane = State;
  using V = hn::Vec<hn::ScalableTag<Lane>>;
  static constexpr bool kIsMax = kOp == Extremum::kMax || kOp == Extremum::kMaxMagnitude;
  static constexpr bool kDropsNan = std::is_floating_point_v<Lane>;
  using Limits = std::numeric_limits<Lane>;
  static constexpr Lane kIdentity = kIsMax ? (kDropsNan ? -Limits::infinity() : Limits::lowest())
                                           : (kDropsNan ? Limits::infinity() : Limits::max());

  static HWY_INLINE V term(V x) {
    if constexpr (kOp > Extremum::kMin) return hn::Abs(x);
    return x;
  }

  static HWY_INLINE V combine(V a, V b) { return kIsMax ? hn::Max(a, b) : hn::Min(a, b); }

  static HWY_INLINE V of_lanes(V x) {
    const hn::DFromV<V> d;
    if constexpr (sizeof(Lane) >= 4) {
      return kIsMax ? hn::MaxOfLanes(d, x) : hn::MinOfLanes(d, x);
    } else {
      Lane lanes[hn::MaxLanes(d)];
      hn::StoreU(x, d, lanes);
      Lane extreme = kIdentity;
      for (const Lane lane : lanes)
        extreme = kIsMax ? std::max(extreme, lane) : std::min(extreme, lane);
      return hn::Set(d, extreme);
    }
  }
};

/// Folds elements of `T` by `Op`, which is one of the above.
template <class Op, class T>
class Lanewise {
 public:
  static FoldLoops loops() { return {along, across}; }

 private:
  using Lane = typename Op::Lane;
  using D = hn::ScalableTag<Lane>;
  using V = hn::Vec<D>;
  static constexpr int64_t kLanes = hn::MaxLanes(D());

  /// A vector of states, and which of them have met a NaN.
  struct States {
    template <class... Terms>
    HWY_INLINE void take(Terms... terms) {
      note_nans(terms...);
      values = Op::combine(values, paired(terms...));
    }

    template <class... Terms>
    HWY_INLINE void note_nans(Terms... terms) {
      if constexpr (Op::kDropsNan) ((nans = hn::Or(nans, hn::IsNaN(terms))), ...);
    }

    V values;
    hn::Mask<D> nans;
  };

  template <class... Terms>
  static HWY_INLINE States states_of(Terms... terms) {
    States states{paired(terms...), hn::FirstN(D(), 0)};
    states.note_nans(terms...);
    return states;
  }

  static HWY_INLINE V paired(V a) { return a; }

  static HWY_INLINE V paired(V a, V b, V c, V d) {
    return Op::combine(Op::combine(a, b), Op::combine(c, d));
  }

  static HWY_INLINE V nan() { return hn::Set(D(), std::numeric_limits<Lane>::quiet_NaN()); }

  static HWY_INLINE V terms_at(const T* x) {
    if constexpr (std::is_same_v<T, Lane>) {
      return Op::term(hn::LoadU(D(), x));
    } else if constexpr (std::is_integral_v<T>) {
      return hn::PromoteTo(D(), hn::LoadU(hn::Rebind<T, D>(), x));
    } else {
      return Op::term(simd::HWY_NAMESPACE::load_wide(x));
    }
  }

  /// The terms of the last `rest` elements of a line, in the last lanes. The others are neutral.
  static HWY_INLINE V last_terms(const T* line, int64_t width, int64_t rest) {
    const V terms = width >= kLanes ? terms_at(line + width - kLanes) : short_line(line, width);
    return hn::IfThenElse(hn::FirstN(D(), kLanes - rest), hn::Set(D(), Op::kIdentity), terms);
  }

  static HWY_NOINLINE V short_line(const T* line, int64_t width) {
    T padded[kLanes] = {};
    std::copy_n(line, width, padded + kLanes - width);
    return terms_at(padded);
  }

  static HWY_INLINE V merged(V earlier, States states) {
    states.take(earlier);
    if constexpr (Op::kDropsNan) return hn::IfThenElse(states.nans, nan(), states.values);
    return states.values;
  }

  static void along(const void* /*reducer*/, void* memory, Lines lines) {
    const Lookahead<T> ahead(lines, detail::kPrefetchBytes);
    for (int64_t line = 0; line < lines.height; ++line) {
      const T* x = lines.line<T>(line);
      States states = states_of(hn::Set(D(), Op::kIdentity));
      int64_t i = 0;
      for (; i + 4 * kLanes <= lines.width; i += 4 * kLanes) {
        ahead.prefetch(x, i, 4 * kLanes);
        states.take(terms_at(x + i), terms_at(x + i + kLanes), terms_at(x + i + 2 * kLanes),
                    terms_at(x + i + 3 * kLanes));
      }
#pragma GCC unroll 1
      for (; i + kLanes <= lines.width; i += kLanes) states.take(terms_at(x + i));
      if (i < lines.width) states.take(last_terms(x, lines.width, lines.width - i));
      const bool has_nan = Op::kDropsNan && !hn::AllFalse(D(), states.nans);
      const States whole{Op::of_lanes(states.values), hn::FirstN(D(), 0)};
      Lane& state = static_cast<Lane*>(memory)[line];
      state = hn::GetLane(has_nan ? nan() : merged(hn::Set(D(), state), whole));
    }
  }

  template <class... Line>
  static HWY_INLINE void take_lines(Lane* to, int64_t width, const Lookahead<T>& ahead,
                                    const Line*... x) {
    int64_t i = 0;
    for (; i + kLanes <= width; i += kLanes) {
      (ahead.prefetch(x, i, kLanes), ...);
      hn::StoreU(merged(hn::LoadU(D(), to + i), states_of(terms_at(x + i)...)), D(), to + i);
    }
    if (i == width) return;
    const States states = states_of(last_terms(x, width, width - i)...);
    if (width < kLanes) return merge_short_line(to, width, states);
    hn::StoreU(merged(hn::LoadU(D(), to + width - kLanes), states), D(), to + width - kLanes);
  }

  static HWY_NOINLINE void merge_short_line(Lane* to, int64_t width, const States& states) {
    Lane padded[kLanes] = {};
    std::copy_n(to, width, padded + kLanes - width);
    hn::StoreU(merged(hn::LoadU(D(), padded), states), D(), padded);
    std::copy_n(padded + kLanes - width, width, to);
  }

  /// Four lines at a time, as `ReduceLoops::fold_across`.
  static void across(const void* /*reducer*/, void* memory, Lines lines) {
    auto* states = static_cast<Lane*>(memory);
    const Lookahead<T> ahead(lines, detail::kPrefetchBytes / 4);
    const int64_t quarter = lines.height / 4;
    for (int64_t line = 0; line < quarter; ++line) {
      take_lines(states, lines.width, ahead, lines.line<T>(line), lines.line<T>(line + quarter),
                 lines.line<T>(line + 2 * quarter), lines.line<T>(line + 3 * quarter));
    }
    for (int64_t line = 4 * quarter; line < lines.height; ++line)
      take_lines(states, lines.width, ahead, lines.line<T>(line));
  }
};

template <class T, class State, Extremum... kOps>
FoldLoops extremes_among(Extremum op) {
  const FoldLoops loops[] = {Lanewise<Comparing<State, kOps>, T>::loops()...};
  return loops[static_cast<int>(op)];
}

template <class T>
FoldLoops extremes_for(Extremum op) {
  using enum Extremum;
  if constexpr (std::is_integral_v<T>) {
    return extremes_among<T, T, kMax, kMin>(op);
  } else {
    return extremes_among<T, SumType<T>, kMax, kMin, kMaxMagnitude, kMinMagnitude>(op);
  }
}

template <class T>
FoldLoops integer_sums_for() {
  return Lanewise<Adding<int64_t, Term::kValue>, T>::loops();
}

inline FoldLoops float64_sums_for(Term term) {
  using enum Term;
  if (term == kMagnitude) return Lanewise<Adding<double, kMagnitude>, double>::loops();
  if (term == kSquare) return Lanewise<Adding<double, kSquare>, double>::loops();
  return Lanewise<Adding<double, kValue>, double>::loops();
}

}  // namespace skerry::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry::dense {

FoldLoops extreme_loops(Extremum op, DType dtype) {
  return visit_dtype<float, double, BFloat16, Float16, int64_t, int32_t, int16_t, int8_t, uint8_t>(
      dtype, [&]<class T>() { return SKERRY_SIMD_DISPATCH(extremes_for<T>)(op); });
}

FoldLoops integer_sum_loops(DType dtype) {
  return visit_dtype<int32_t, int64_t>(
      dtype, []<class T>() { return SKERRY_SIMD_DISPATCH(integer_sums_for<T>)(); });
}

FoldLoops float64_sum_loops(Term term) { return SKERRY_SIMD_DISPATCH(float64_sums_for)(term); }

}  // namespace skerry::dense
#endif
